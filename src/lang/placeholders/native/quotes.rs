//! Recognises where each language's strings and comments start.

use bstr::ByteSlice;

use super::super::is_name_byte;

/// A string, a pattern or a comment.
#[derive(Clone, Debug, Default)]
pub(in super::super) struct Quote {
    pub opening_length: usize,
    pub close: Vec<u8>,
    /// An opening that has to be closed once more, as in `q(a (b) c)`.
    pub nests: Option<Vec<u8>>,
    pub has_escapes: bool,
    /// What starts code within the string. Its last byte is a bracket.
    pub interpolation: Option<&'static [u8]>,
    pub is_comment: bool,
    /// Perl's `s/a/b/` goes on after its first closing mark.
    pub has_replacement: bool,
}

impl Quote {
    fn until(opening_length: usize, close: &[u8]) -> Self {
        Quote { opening_length, close: close.to_vec(), ..Quote::default() }
    }

    /// A string opened by `prefix` bytes and then any mark, where a bracket is closed by its partner.
    pub fn delimited(prefix: usize, mark: u8) -> Self {
        let close = closing(mark);
        let nests = (close != mark).then(|| vec![mark]);
        Quote { nests, has_escapes: true, ..Quote::until(prefix + 1, &[close]) }
    }

    fn interpolating(self, opening: &'static [u8]) -> Self {
        Quote { interpolation: (self.close != b"'").then_some(opening), ..self }
    }
}

pub(super) fn closing(mark: u8) -> u8 {
    match mark {
        b'(' => b')',
        b'[' => b']',
        b'{' => b'}',
        b'<' => b'>',
        _ => mark,
    }
}

fn string(rest: &[u8], marks: &[&str]) -> Option<Quote> {
    let mark = marks.iter().find(|mark| rest.starts_with(mark.as_bytes()))?;
    Some(Quote { has_escapes: true, ..Quote::until(mark.len(), mark.as_bytes()) })
}

fn comment(rest: &[u8], open: &str, close: &str) -> Option<Quote> {
    rest.starts_with(open.as_bytes()).then(|| Quote { is_comment: true, ..Quote::until(open.len(), close.as_bytes()) })
}

/// A comment whose marks count only at the start of a line.
fn block_comment(before: &[u8], rest: &[u8], open: &str, close: &str) -> Option<Quote> {
    comment(rest, open, close).filter(|_| before.last().is_none_or(|&last| last == b'\n'))
}

fn leading_name(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|&&byte| is_name_byte(byte)).count()]
}

fn trailing_name(text: &[u8]) -> &[u8] {
    &text[text.len() - text.iter().rev().take_while(|&&byte| is_name_byte(byte)).count()..]
}

/// Whether a value comes next, so that `/` starts a pattern and is no division.
fn expects_value(before: &[u8]) -> bool {
    const WORDS: &[&str] = &["and", "grep", "if", "not", "or", "return", "split", "unless", "when", "while"];
    let before = before.trim_ascii_end();
    let name = trailing_name(before);
    before.last().is_none_or(|last| b"(,=:[!&|?{;~".contains(last))
        || (WORDS.iter().any(|word| word.as_bytes() == name) && !before[..before.len() - name.len()].ends_with(b"$"))
}

fn pattern(before: &[u8], rest: &[u8]) -> Option<Quote> {
    string(rest, &["/"]).filter(|_| expects_value(before))
}

/// The rest of the opening line is counted as part of the document, which errs on the strict side.
fn here_document(rest: &[u8]) -> Option<Quote> {
    let tag = rest.strip_prefix(b"<<")?;
    let indented = tag.strip_prefix(b"~").or(tag.strip_prefix(b"-")).unwrap_or(tag);
    let quoted = indented.strip_prefix(b"\"").or(indented.strip_prefix(b"'"));
    let name = leading_name(quoted.unwrap_or(indented));
    if quoted.is_none() && !name.first()?.is_ascii_uppercase() {
        return None;
    }
    let last_line = rest.lines_with_terminator().skip(1).find(|line| line.trim_ascii() == name)?;
    Some(Quote::until(2, &[b"\n", last_line].concat()))
}

pub(super) fn python(before: &[u8], rest: &[u8]) -> Option<Quote> {
    let Some(quote) = string(rest, &["\"\"\"", "'''", "\"", "'"]) else { return comment(rest, "#", "\n") };
    let prefix = trailing_name(before).to_ascii_lowercase();
    let formats = matches!(prefix.as_slice(), b"f" | b"fr" | b"rf" | b"t" | b"tr" | b"rt");
    Some(Quote { interpolation: formats.then_some(b"{"), ..quote })
}

pub(super) fn r(before: &[u8], rest: &[u8]) -> Option<Quote> {
    let Some(quote) = string(rest, &["\"", "'", "`"]) else { return comment(rest, "#", "\n") };
    if !matches!(trailing_name(before), b"r" | b"R") {
        return Some(quote);
    }
    let dashes = rest[1..].iter().take_while(|&&byte| byte == b'-').count();
    let Some(&bracket @ (b'(' | b'[' | b'{')) = rest.get(1 + dashes) else { return Some(quote) };
    Some(Quote::until(dashes + 2, &[&[closing(bracket)], &rest[1..=dashes], &rest[..1]].concat()))
}

pub(super) fn julia(before: &[u8], rest: &[u8]) -> Option<Quote> {
    if let Some(quote) = string(rest, &["\"\"\"", "\"", "```", "`"]) {
        // A string with a prefix, such as a regex, doesn't interpolate.
        return Some(if trailing_name(before).is_empty() { quote.interpolating(b"$(") } else { quote });
    }
    // After a value, `'` transposes it.
    let follows_value =
        || before.last().is_some_and(|&last| is_name_byte(last) || !last.is_ascii() || b")]}'.\0".contains(&last));
    string(rest, &["'"])
        .filter(|_| !follows_value())
        .or_else(|| comment(rest, "#=", "=#").map(|block| Quote { nests: Some(b"#=".to_vec()), ..block }))
        .or_else(|| comment(rest, "#", "\n"))
}

pub(super) fn perl(before: &[u8], rest: &[u8]) -> Option<Quote> {
    // `$#list`, `$"` and `$/` are variables.
    if before.ends_with(b"$") {
        return None;
    }
    string(rest, &["\"", "'", "`"])
        .or_else(|| comment(rest, "#", "\n"))
        .or_else(|| block_comment(before, rest, "=pod", "\n=cut"))
        .or_else(|| block_comment(before, rest, "=head", "\n=cut"))
        .or_else(|| pattern(before, rest))
        .or_else(|| here_document(rest))
        .or_else(|| perl_quote_operator(before, rest))
}

fn perl_quote_operator(before: &[u8], rest: &[u8]) -> Option<Quote> {
    if before.last().is_some_and(|&last| is_name_byte(last) || b"@%&>-".contains(&last)) {
        return None;
    }
    let name = leading_name(rest);
    let has_replacement = matches!(name, b"s" | b"tr" | b"y");
    if !has_replacement && !matches!(name, b"m" | b"q" | b"qq" | b"qr" | b"qw" | b"qx") {
        return None;
    }
    let after = rest[name.len()..].trim_ascii_start();
    let mark = *after.first().filter(|mark| b"([{</|!#'\"~:@%^".contains(mark))?;
    Some(Quote { has_replacement, ..Quote::delimited(rest.len() - after.len(), mark) })
}

pub(super) fn ruby(before: &[u8], rest: &[u8]) -> Option<Quote> {
    if before.ends_with(b"$") {
        return None;
    }
    let percent_literal = || match rest {
        [b'%', b'q' | b'Q' | b'w' | b'W' | b'i' | b'I' | b'r' | b'x', mark, ..] if b"([{</|!".contains(mark) => {
            Some(Quote::delimited(2, *mark))
        }
        [b'%', mark, ..] if b"([{<|".contains(mark) && expects_value(before) => Some(Quote::delimited(1, *mark)),
        _ => None,
    };
    string(rest, &["\"", "'", "`"])
        .or_else(|| pattern(before, rest))
        .map(|quote| quote.interpolating(b"#{"))
        .or_else(percent_literal)
        .or_else(|| here_document(rest))
        .or_else(|| comment(rest, "#", "\n"))
        .or_else(|| block_comment(before, rest, "=begin", "\n=end"))
}

pub(super) fn javascript(before: &[u8], rest: &[u8]) -> Option<Quote> {
    string(rest, &["\"", "'"])
        .or_else(|| string(rest, &["`"]).map(|template| template.interpolating(b"${")))
        .or_else(|| comment(rest, "//", "\n"))
        .or_else(|| comment(rest, "/*", "*/"))
        .or_else(|| pattern(before, rest))
}
