//! Refuses a shell script with a here-document that never ends.

use crate::lang::parse::ScriptText;
use crate::lang::placeholders::{self, Language, NearMiss};
use crate::lang::{Diagnostic, Expr, Span};

/// `is_raw` tells the placeholders that insert code.
pub fn check(language: Language, script: &ScriptText, is_raw: impl Fn(&Expr) -> bool) -> Result<(), Diagnostic> {
    let code: Vec<&str> = script.code.iter().map(String::as_str).collect();
    let Some(unclosed) = placeholders::unclosed_here_document(language, &code) else { return Ok(()) };
    let source = &script.span.source;
    let [start, last] = [unclosed.opening.start, unclosed.opening.end - 1].map(|at| script.position_in_source(at));
    if script.placeholders.iter().any(|(expr, span)| span.start as usize > start && is_raw(expr)) {
        // That code may hold the end.
        return Ok(());
    }
    let marker = &unclosed.marker;
    let help = match unclosed.near_miss {
        None if marker.is_empty() => "give it a marker such as `EOF`, and end its text with that line".to_owned(),
        None => format!("end its text with a line that holds only `{marker}`, indented like the script's first line"),
        Some((offset, why)) => {
            let line = source.text.bytes().take(script.position_in_source(offset)).filter(|&it| it == b'\n').count();
            format!("the `{marker}` on line {} {}", line + 1, explanation(why))
        }
    };
    let error = Span::new(source, start, last + 1).error("this here-document is never closed");
    Err(error.note("the shell would take the rest of the script as text, and not run it").help(help))
}

fn explanation(why: NearMiss) -> &'static str {
    match why {
        NearMiss::Indented => "is indented; line it up with the script's least indented line",
        NearMiss::IndentedWithSpaces => {
            "is indented with spaces, and `<<-` removes only tabs; line it up with the script's least indented line"
        }
        NearMiss::BlanksAfter => "has blanks after it; remove them",
        NearMiss::TextAfter => "has other text after it; give it a line of its own",
        NearMiss::Continued => "is joined to the line before, which ends with a backslash; remove that backslash",
        NearMiss::Misspelt => "is written differently; use the same capitals, and no quotes",
    }
}
