//! A step's script: its indent removed, and cut at its placeholders.

use pest::Parser as _;
use pest::iterators::Pair;

use super::mistake::doubled_braces;
use super::{Grammar, Reader, Rule, parts};
use crate::lang::placeholders::Language;
use crate::lang::{Expr, Span};

pub struct ScriptText {
    pub span: Span,
    /// Empty for bash.
    pub interpreter: Vec<String>,
    pub code: Vec<String>,
    pub placeholders: Vec<(Expr, Span)>,
    /// For each stretch of `code` that was copied whole, its offset in the script and its position in the source.
    origins: Vec<(usize, usize)>,
}

impl ScriptText {
    /// Stands in for one that is missing.
    pub fn empty(span: &Span) -> Self {
        Self {
            span: span.clone(),
            interpreter: Vec::new(),
            code: vec![String::new()],
            placeholders: Vec::new(),
            origins: Vec::new(),
        }
    }

    /// Where a byte of the script was written. `offset` counts one byte for each placeholder.
    pub fn position_in_source(&self, offset: usize) -> usize {
        let stretch = self.origins.iter().rfind(|(start, _)| *start <= offset);
        stretch.map_or(self.span.start as usize, |(start, position)| position + offset - start)
    }
}

/// The blanks that every line with something on it starts with.
fn common_indent(block: &str) -> &str {
    let filled = block.lines().filter(|line| !line.trim().is_empty());
    let indents = filled.map(|line| &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]);
    let shared = indents.reduce(|a, b| &a[..a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()]);
    shared.unwrap_or_default()
}

fn length_of_repeat_count(text: &str) -> Option<usize> {
    let mut found = text.starts_with("{{").then(|| Grammar::parse(Rule::repeat_count, text))?.ok()?;
    Some(found.next()?.as_str().len())
}

impl Reader<'_> {
    pub(super) fn script(&mut self, head: Pair<Rule>, first: Pair<Rule>, block: Pair<Rule>) -> Option<ScriptText> {
        let span = self.span(&head);
        let interpreter = match head.as_str() {
            "bash" => Vec::new(),
            "python" => vec!["python3".to_owned()],
            "R" => vec!["Rscript".to_owned()],
            _ => {
                let command = self.plain_text(parts(head).next()?)?;
                let words = shlex::split(&command.text).filter(|words| !words.is_empty());
                words.or_else(|| {
                    self.fail(command.span.error("this is not a command").help("write script \"julia\":"))
                })?
            }
        };
        let starts_below = first.as_str().is_empty() || first.as_str().starts_with('#');
        let start = if starts_below { block.as_span().start() } else { first.as_span().start() };
        if start == block.as_span().end() {
            let help = "write it after the colon, or on the lines below, indented more deeply in the same way";
            return self.fail(span.error("this script is empty").help(help));
        }
        let first_line = first.as_str().trim_end();
        if matches!(first_line, "|" | "|-" | "|+" | ">" | ">-") {
            let error = self.span(&first).error(format!("a script needs no `{first_line}`"));
            return self.fail(error.help("remove it: the indented lines below are the script"));
        }
        let is_python = Language::of_interpreter(&interpreter.join(" ")) == Language::Python;
        if is_python && !starts_below && first_line.ends_with(':') {
            let error = self.span(&first).error("a Python block can't start on this line");
            return self.fail(error.help("start the script on the line below, so that its indents are clear"));
        }
        let mut script =
            ScriptText { span, interpreter, code: Vec::new(), placeholders: Vec::new(), origins: Vec::new() };
        self.cut_at_placeholders(&mut script, start, block.as_span().end(), common_indent(block.as_str()));
        Some(script)
    }

    fn cut_at_placeholders(&mut self, script: &mut ScriptText, mut position: usize, end: usize, indent: &str) {
        let source = self.source;
        let (mut code, mut offset) = (String::new(), 0);
        while position < end {
            if source.text[..position].ends_with('\n') {
                position += source.text[position..].bytes().zip(indent.bytes()).take_while(|(a, b)| a == b).count();
            }
            let rest = &source.text[position..end];
            let mut plain = rest.find(['\n', '{']).map_or(rest.len(), |found| found.max(1));
            if rest.starts_with("{{{{") {
                (plain, position) = (2, position + 2);
            } else if let Some(length) = length_of_repeat_count(rest) {
                plain = length;
                self.errors.push(doubled_braces(&Span::new(source, position, position + length)));
            } else if rest.starts_with("{{") {
                match Grammar::parse(Rule::placeholder, rest).map(|mut pairs| pairs.next()) {
                    Ok(Some(placeholder)) => {
                        self.base = position;
                        position += placeholder.as_span().end();
                        let span = self.span(&placeholder);
                        if let Some(expr) = parts(placeholder).next().and_then(|expr| self.expr(expr)) {
                            script.origins.push((offset, span.start as usize));
                            offset += 1;
                            script.placeholders.push((expr, span));
                            script.code.push(std::mem::take(&mut code));
                        }
                        self.base = 0;
                        continue;
                    }
                    // A brace of the script's own, right before a placeholder.
                    _ if rest.starts_with("{{{") => {}
                    _ => {
                        let line = rest.lines().next().unwrap_or_default();
                        plain = line.find("}}").map_or(line.len(), |close| close + 2);
                        let error = Span::new(source, position, position + plain).error("this is not a placeholder");
                        self.errors.push(
                            error.help("a placeholder is {{ expression }}; one brace needs no escape, and {{{{ is two"),
                        );
                    }
                }
            }
            code.push_str(&source.text[position..position + plain]);
            script.origins.push((offset, position));
            (offset, position) = (offset + plain, position + plain);
        }
        script.code.push(code);
    }
}
