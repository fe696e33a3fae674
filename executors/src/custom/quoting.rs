//! Puts quoted words into a template's shell code, so that they stay text whatever is open around them.

/// What the code has opened and not yet closed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Open {
    Quote(char),
    Parenthesis,
    /// Backticks or a here-document, where the shell expands before it looks at quotes.
    Expansion,
}

/// Steps out of the quotes that `code` has open, if any, for the length of `words`.
pub(super) fn push_words(words: &str, code: &mut String) -> Result<(), String> {
    let open = open_after(code);
    if open.contains(&Open::Expansion) && words.contains(['$', '`', '\\']) {
        return Err(format!("{words} can't stay text within backticks, or a here-document whose end is not quoted"));
    }
    let quote = open.last().and_then(|open| if let Open::Quote(quote) = open { Some(*quote) } else { None });
    code.extend(quote.into_iter().chain(words.chars()).chain(quote));
    Ok(())
}

pub(super) fn open_after(code: &str) -> Vec<Open> {
    let (mut open, mut lines) = (Vec::new(), code.split('\n'));
    while let Some(line) = lines.next() {
        let Some(end) = read_line(line, &mut open) else { continue };
        let (name, mut body) = (end.replace(['\'', '"', '\\'], ""), Vec::new());
        let is_closed = lines.by_ref().inspect(|line| body.push(*line)).any(|line| line.trim_start() == name);
        if let Some(last) = body.last().filter(|_| !is_closed) {
            // A here-document with a value in it is taken for a script, as in `qsub <<'END'`.
            open = Vec::from_iter((name == end).then_some(Open::Expansion));
            read_line(last, &mut open);
        }
    }
    open
}

/// Gives the word that ends the here-document which the line starts, if it starts one.
fn read_line<'a>(line: &'a str, open: &mut Vec<Open>) -> Option<&'a str> {
    let (mut letters, mut end) = (line.char_indices(), None);
    while let Some((at, letter)) = letters.next() {
        let (before, rest) = line.split_at(at);
        match (open.last().copied(), letter) {
            (Some(Open::Quote(quote)), _) if quote == letter => drop(open.pop()),
            (Some(Open::Quote('\'')), _) => {}
            (_, '\\') => drop(letters.next()),
            (Some(Open::Expansion), '`') | (Some(Open::Parenthesis), ')') => drop(open.pop()),
            (_, '`') => open.push(Open::Expansion),
            (_, '(') if before.ends_with('$') => open.push(Open::Parenthesis),
            (Some(Open::Quote(_)), _) => {}
            (_, '(') => open.push(Open::Parenthesis),
            (_, '"' | '\'') => open.push(Open::Quote(letter)),
            (_, '#') if before.is_empty() || before.ends_with([' ', '\t']) => break,
            (_, '<') if !before.ends_with('<') && !before.contains("((") => {
                let word = rest.strip_prefix("<<").map(|rest| rest.trim_start_matches(['-', ' ']));
                let word = word.and_then(|word| word.split([' ', ';', '|', '&', '<', '>', ')']).next());
                end = end.or(word.filter(|word| !word.is_empty()));
            }
            _ => {}
        }
    }
    end
}
