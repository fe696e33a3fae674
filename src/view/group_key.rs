//! Groups failures that differ only in their task, or in the numbers and paths of their message.

const UNITS: &str = "b kb mb gb tb kib mib gib tib byte bytes";
/// A number after one of these is an error code, which keeps failures apart. An amount or a position does not.
const BEFORE_CODES: &str = "code errno http signal sqlstate status";
const BEFORE_AMOUNTS: &str = "column line position record row size";
const ABOUT_THE_WEB: &str = "download fetch http request response server url";

/// Equal for failures that belong in one group. `name` is the task's, such as `align[liver]`.
pub fn group_key(name: &str, cause: &str, message: &str) -> String {
    let (step, labels) = name.split_once('[').unwrap_or((name, ""));
    let labels: Vec<&str> = labels.trim_end_matches(']').split(',').filter(|label| !label.is_empty()).collect();
    format!("{step}\n{}\n{}", generalised(cause, &labels), generalised(message, &labels))
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

fn bare(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

fn has_digit(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
}

/// The words that don't change from one sample to the next.
fn generalised(text: &str, labels: &[&str]) -> String {
    let lowered = text.to_lowercase();
    let is_about_web = ABOUT_THE_WEB.split(' ').any(|word| lowered.contains(word));
    // As in `code=28`, `error[E0308]` and `"status":503`.
    let parts = text.split_whitespace().flat_map(|word| {
        let is_path = word.contains('/');
        word.split_inclusive(move |c| !is_path && "=[(:".contains(c))
    });
    let words: Vec<&str> = parts.filter(|word| !bare(word).is_empty()).collect();
    let mut kept = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let before = words[..index].last().copied().unwrap_or_default();
        let after = words.get(index + 1).copied().unwrap_or_default();
        if is_code(before, word, after, is_about_web) {
            kept.push(bare(word).to_owned());
        } else if !varies_by_task(word, labels) {
            // Samples are often numbered, so `S1` is like `S2`. `DESeq2` is still unlike `ggplot2`.
            kept.push(bare(word).replace(|c: char| c.is_ascii_digit(), ""));
        }
    }
    kept.join(" ")
}

fn is_code(before: &str, word: &str, after: &str, is_about_web: bool) -> bool {
    let (label, code) = (bare(before), bare(word));
    let is_time = word.ends_with(':') && after.starts_with(|c: char| c.is_ascii_digit());
    if is_time || !has_digit(code) || !code.chars().all(|c| c.is_ascii_alphanumeric()) || is_among(UNITS, bare(after)) {
        return false;
    }
    let number = code.parse::<u16>().ok();
    let is_named = is_among(BEFORE_CODES, label) || label.starts_with("HTTP/") || before == "curl:";
    // "Error: 17 reads are too few" and "Error: S1 is empty" have no code.
    let counts_something = after.starts_with(char::is_lowercase) && word.ends_with(code);
    let follows_error =
        is_among("error returned", label) && (!before.ends_with(':') || number.is_some() && !counts_something);
    let is_http_status = number.is_some_and(|number| matches!(number, 400..=431 | 500..=511))
        && !is_among(BEFORE_AMOUNTS, label)
        && (is_about_web || !counts_something && after.starts_with(char::is_uppercase));
    is_named || follows_error || is_http_status
}

/// Whether it is a path, an amount, an identifier or one of the task's labels.
fn varies_by_task(word: &str, labels: &[&str]) -> bool {
    let text = bare(word);
    let is_file_name = text.rsplit_once('.').is_some_and(|(_, ending)| ending.len() <= 5);
    let digits = text.chars().filter(char::is_ascii_digit).count();
    let is_identifier = digits > 2 || text.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty()).count() > 1;
    let has_label = |label: &&str| {
        let stands_apart = |(at, _): (usize, &str)| {
            !text[..at].ends_with(char::is_alphanumeric) && !text[at + label.len()..].starts_with(char::is_alphanumeric)
        };
        text.match_indices(label).any(stands_apart)
    };
    word.contains('/')
        || text.starts_with(|c: char| c.is_ascii_digit())
        || is_identifier
        || digits > 0 && is_file_name
        || is_among(UNITS, text)
        // A task labelled `a` loses that word from its message, so every other task must lose it too.
        || text.eq_ignore_ascii_case("a")
        || labels.iter().any(has_label)
}

#[cfg(test)]
mod tests {
    fn are_alike(first: &str, second: &str) -> bool {
        super::group_key("x[a,404]", "exit status 1", first)
            == super::group_key("x[liver,503]", "exit status 1", second)
    }

    #[test]
    fn codes_and_names_keep_failures_apart() {
        for (message, first, second) in [
            ("curl: (22) The requested URL returned error: ◊", "404", "503"),
            ("curl: (◊) failed", "6", "7"),
            ("urllib.error.HTTPError: HTTP Error ◊: no", "404", "503"),
            ("HTTP/1.1 ◊", "301", "302"),
            ("the server sent ◊ for it", "404", "503"),
            ("{\"status\":◊}", "404", "503"),
            ("failed, code=◊", "2", "3"),
            ("OSError: [Errno ◊] failed", "5", "28"),
            ("error[◊]: bad", "E0308", "E0425"),
            ("returned non-zero exit status ◊.", "1", "137"),
            ("there is no package called ‘◊’", "DESeq2", "ggplot2"),
        ] {
            assert!(!are_alike(&message.replace('◊', first), &message.replace('◊', second)), "{message}");
        }
    }

    #[test]
    fn exit_statuses_and_signals_keep_failures_apart() {
        let causes = ["exit status 1", "exit status 2", "exit status 137", "killed by signal 1", "killed by signal 2"];
        let keys: std::collections::HashSet<_> = causes.map(|cause| super::group_key("x[1,2]", cause, "")).into();
        assert_eq!(keys.len(), causes.len());
    }

    #[test]
    fn lines_samples_sizes_and_paths_do_not() {
        for (message, first, second) in [
            ("bad response at line ◊", "404", "503"),
            ("ERROR ◊ bad", "11:59:58", "12:00:03"),
            ("fit.py:◊: bad", "12", "130"),
            ("Error: ◊ reads are too few", "17", "404"),
            ("Error: ◊ is empty", "S1", "S22"),
            ("no reads for ◊", "NA12878", "HG00096"),
            ("◊_R1 is a folder", "a", "liver"),
            ("cannot allocate vector of size ◊", "500 Mb", "1.5 Gb"),
            ("cannot open '◊'", "/data/x/one.bam", "run2_two.bam"),
            ("Failed to connect to 127.0.0.1 port ◊ ms", "8080 after 0", "9090 after 12"),
        ] {
            assert!(are_alike(&message.replace('◊', first), &message.replace('◊', second)), "{message}");
        }
    }
}
