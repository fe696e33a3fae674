//! `-o FILE` and `--format`, which `flow graph` and `flow report` share.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, ValueHint, value_parser};

use super::args::valued;
use crate::lang::{Diagnostic, describe};
use crate::view;

/// Each format's name, with the endings of its files. The first is the default.
pub type Formats = [(&'static str, &'static [&'static str])];

pub fn out_options(formats: &Formats, out_help: &'static str, format_help: &'static str) -> [Arg; 2] {
    let out = valued("out", "FILE", out_help).short('o').value_parser(value_parser!(PathBuf));
    let names: Vec<&str> = formats.iter().map(|(name, _)| *name).collect();
    [out.value_hint(ValueHint::FilePath), valued("format", "FORMAT", format_help).value_parser(names)]
}

/// What `-o` names, where `-` is standard output.
pub fn out_path(matches: &ArgMatches) -> Option<&Path> {
    matches.get_one::<PathBuf>("out").map(PathBuf::as_path)
}

/// Without `--format` the file's ending must be a known one, so that a slip can't put a picture in place of a workflow.
pub fn format_of<'a>(matches: &'a ArgMatches, formats: &Formats) -> Result<&'a str, Diagnostic> {
    if let Some(format) = matches.get_one::<String>("format") {
        return Ok(format);
    }
    let Some(output) = out_path(matches).filter(|output| *output != Path::new("-")) else { return Ok(formats[0].0) };
    let ending = output.extension().unwrap_or_default();
    let known = formats.iter().find(|(_, endings)| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)));
    known.map(|(format, _)| *format).ok_or_else(|| {
        let endings: Vec<String> = formats.iter().map(|(_, endings)| format!(".{}", endings[0])).collect();
        Diagnostic::new(format!("the name {} doesn't say which format to write", output.display()))
            .help(format!("end it in {}, or give --format", endings.join(" or ")))
    })
}

pub fn write_out(output: Option<&Path>, content: &[u8]) -> Result<(), Diagnostic> {
    let Some(output) = output.filter(|output| *output != Path::new("-")) else {
        view::print(content);
        return Ok(());
    };
    let failure = |error| Diagnostic::new(format!("can't write {}: {}", output.display(), describe(&error)));
    std::fs::write(output, content).map_err(failure)?;
    view::tell(&format!("wrote {}", output.display()));
    Ok(())
}
