//! Turns values into words that a POSIX shell takes as text.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// The text of a value that needs no quoting, in a shell or in any scheduler's header.
pub(crate) fn plain(value: &(impl AsRef<OsStr> + ?Sized)) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte);
    value.as_ref().to_str().filter(|text| !text.is_empty() && text.bytes().all(is_plain))
}

pub(crate) fn has_control(value: impl AsRef<OsStr>) -> bool {
    value.as_ref().as_bytes().iter().any(u8::is_ascii_control)
}

/// One word. Bytes that are not UTF-8 are spelled for `printf`, so that a script is always text.
pub(crate) fn quote(value: impl AsRef<OsStr>) -> String {
    let mut word = String::new();
    for chunk in value.as_ref().as_bytes().utf8_chunks() {
        // Only a NUL is refused, and no path, argument or variable can hold one.
        word += &shlex::try_quote(chunk.valid()).unwrap_or_default();
        word.extend(chunk.invalid().iter().map(|byte| format!("\"$(printf '\\{byte:03o}')\"")));
    }
    if word.is_empty() { "''".into() } else { word }
}

pub(crate) fn join<T: AsRef<OsStr>>(words: impl IntoIterator<Item = T>) -> String {
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}
