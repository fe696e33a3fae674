//! The wildcards and the environment variables in a script's text.

use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

use crate::record::Wildcard;

const MOST_WILDCARDS: usize = 100;
/// With these, a wildcard's matches make no difference to the task's result.
const CLEANERS: [&str; 5] = ["rm", "rmdir", "chmod", "chgrp", "unlink"];
/// The same holds for these, while they only print to the log.
const LISTERS: [&str; 3] = ["ls", "du", "echo"];

/// They belong to the login, the machine or the job. A name that ends in `_` stands for all that start with it.
const AMBIENT: &str = "PATH HOME USER LOGNAME SHELL PWD OLDPWD SHLVL TERM COLORTERM DISPLAY MAIL EDITOR PAGER HOST HOSTNAME \
    TMP TEMP TMPDIR SCRATCH_LOCAL LOCAL_SCRATCH LANG LANGUAGE COLUMNS LINES PS1 UID MANPATH LOADEDMODULES MODULEPATH \
    MODULESHOME PYTHONPATH PERL5LIB CLASSPATH NSLOTS NHOSTS NCPUS JOB_ID JOB_NAME QUEUE PE_HOSTFILE TMUX STY \
    VIRTUAL_ENV CUDA_VISIBLE_DEVICES LC_ LD_ SSH_ XDG_ BASH_ SLURM_ PBS_ SGE_ LSB_ LSF_ OMPI_ PMI_ PMIX_ LMOD_ CONDA_ \
    MAMBA_ FLOW_";
const SECRET_WORDS: [&str; 8] = ["TOKEN", "KEY", "SECRET", "PASSWORD", "PASSWD", "PASS", "CREDENTIALS", "PROXY"];

/// `$NAME`, `${NAME}`, and how Python, R, Perl, Julia and awk ask for a variable.
static VARIABLE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let lookup = r#"(?:environ(?:\.get)?|getenv|\$?ENV|ENVIRON)\s*[(\[{]\s*["']?"#;
    Regex::new(&format!(r"(?-u){lookup}([A-Za-z_]\w*)|\$\{{?#?([A-Za-z_]\w*)")).ok()
});

fn code_lines(script: &[u8]) -> impl Iterator<Item = &[u8]> {
    script.lines().filter(|line| !line.trim_start().starts_with(b"#"))
}

/// The variables that may decide the script's result, sorted. In Python and R, `$` means something else.
pub fn variables_in(script: &[u8], is_bash: bool) -> Vec<String> {
    // Building the pattern takes as long as a short task.
    let may_have_any = ["$", "env", "ENV"].iter().any(|start| script.contains_str(start));
    let Some(pattern) = may_have_any.then(|| VARIABLE.as_ref()).flatten() else { return Vec::new() };
    let found = code_lines(script).flat_map(|line| pattern.captures_iter(line)).filter_map(|found| {
        found.get(1).or(found.get(2).filter(|it| is_bash || !it.as_bytes().iter().any(u8::is_ascii_lowercase)))
    });
    let mut names: Vec<String> = found.map(|name| name.as_bytes().to_str_lossy().into_owned()).collect();
    names.sort_unstable();
    names.dedup();
    names.retain(|name| !is_ambient(name) && !is_assigned_first(script, name));
    names
}

fn is_ambient(name: &str) -> bool {
    let is_listed = |known: &str| name == known || known.ends_with('_') && name.starts_with(known);
    let is_secret = name.to_ascii_uppercase().rsplit('_').next().is_some_and(|last| SECRET_WORDS.contains(&last));
    AMBIENT.split(' ').any(is_listed) || is_secret || name.ends_with("_THREADS") || name == "_"
}

/// Whether the script gives the variable a value of its own before it uses it.
fn is_assigned_first(script: &[u8], name: &str) -> bool {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let has_name = |text: &[u8]| text.split(|byte| !is_name(byte)).any(|word| word == name.as_bytes());
    let mut commands = code_lines(script).flat_map(|line| line.split(|byte| *byte == b';'));
    let Some(command) = commands.find(|command| has_name(command)) else { return false };
    let words: Vec<&[u8]> = command.fields().skip_while(|it| matches!(*it, b"export" | b"local" | b"do")).collect();
    match words[..] {
        [b"for", variable, ..] if variable == name.as_bytes() => true,
        [first, ..] if first.starts_with(format!("{name}=").as_bytes()) => {
            command.split_once_str("=").is_some_and(|(_, value)| !has_name(value))
        }
        _ => words.iter().skip_while(|word| **word != b"read").any(|word| *word == name.as_bytes()),
    }
}

/// Each with whether its matches may be inputs. Their folders are as the script spells them.
pub fn wildcards_in(script: &[u8], is_bash: bool) -> Vec<(Wildcard, bool)> {
    if script.find_byteset(b"*?").is_none() {
        return Vec::new();
    }
    let is_word_end = |byte: &u8| byte.is_ascii_whitespace() || b"`;|&<>(),=".contains(byte);
    // After that, nobody knows where a relative path starts.
    let changes_folder = code_lines(script)
        .flat_map(|line| line.split(is_word_end))
        .any(|word| matches!(word, b"cd" | b"pushd" | b"setwd" | b"os.chdir" | b"chdir"));
    let mut wildcards = Vec::new();
    for command in code_lines(script).flat_map(|line| line.split(|byte| b";&".contains(byte))) {
        let program = command.fields().find(|word| !matches!(*word, b"then" | b"do" | b"else")).unwrap_or_default();
        let is_among = |names: &[&str]| is_bash && names.iter().any(|name| name.as_bytes() == program);
        // The `&` of `>&2` has ended the command.
        let unredirected = command.strip_suffix(b">").unwrap_or(command).replace("/dev/null", "").replace("2>", "");
        let only_shows =
            is_among(&LISTERS) && unredirected.trim_end_with(|it| "> ".contains(it)).find_byteset(b"|>").is_none();
        let is_input = !is_among(&CLEANERS) && !only_shows;
        for word in command.split(is_word_end).filter(|word| word.find_byteset(b"*?").is_some()) {
            let wildcard = as_wildcard(word, is_bash).filter(|it| !changes_folder || it.folder.starts_with(b"/"));
            wildcards.extend(wildcard.map(|wildcard| (wildcard, is_input)));
        }
    }
    wildcards.sort_unstable();
    wildcards.dedup();
    wildcards.truncate(MOST_WILDCARDS);
    wildcards
}

/// A `*` is far more often a product or part of a regular expression, so the word must look like a path.
fn as_wildcard(word: &[u8], is_bash: bool) -> Option<Wildcard> {
    let is_quoted = word.ends_with(b"\"") || word.ends_with(b"'");
    let path: Vec<u8> = word.iter().copied().filter(|byte| !b"\"'".contains(byte)).collect();
    let path = path.strip_prefix(b"$PWD/").unwrap_or(&path);
    let wildcard = Wildcard::parse(path)?;
    let is_plain = path.find_byteset(b"${}~\\^:").is_none() && !path.contains_str("**") && !path.contains_str(".*/");
    let looks_like_path =
        if wildcard.folder == "." { is_bash && !is_quoted && path.contains(&b'.') } else { is_bash || is_quoted };
    (is_plain && looks_like_path && wildcard.folder != "/").then_some(wildcard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_counts_unless_it_is_the_logins_a_secret_or_the_scripts_own() {
        let script = "# $NOTE\nX=1; N=${N:-4}\nfor f in a; do echo $f $X ${SEED} $HOME $SLURM_JOB_ID $HF_TOKEN; done\n\
                      while read -r line; do echo $line $late; done; late=1";
        assert_eq!(variables_in(script.as_bytes(), true), ["N", "SEED", "late"]);
        let script = b"os.environ['A'], os.environ.get(\"b\"), Sys.getenv('C'), frame$column";
        assert_eq!(variables_in(script, false), ["A", "C", "b"]);
        assert_eq!(variables_in(b"print $ENV{D}", false), ["D"]);
    }

    #[test]
    fn a_wildcard_must_look_like_a_path() {
        let found = |script: &str, is_bash| {
            let shown =
                |(wildcard, is_input): (Wildcard, bool)| format!("{wildcard}{}", if is_input { "" } else { "!" });
            wildcards_in(script.as_bytes(), is_bash).into_iter().map(shown).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            found("cat a/*.txt *.csv \"b\"/?/x > out; rm -f t/*; ls u/*", true),
            "*.csv a/*.txt b/?/x t/*! u/*!"
        );
        assert_eq!(found("echo $((2*3)) $d/*.txt; find . -name '*.fq'; sed 's/.*//'", true), "");
        assert_eq!(found("cd d; cat *.txt /data/*.txt", true), "/data/*.txt");
        assert_eq!(found("x = a/b*c + 2*y.z; glob('data/*.csv')", false), "data/*.csv");
    }
}
