//! A here-document that never ends would swallow the rest of its script.

use crate::assert_refused;
use crate::common::Project;

fn with_script(script: &str) -> Project {
    let lines: String = script.lines().map(|line| format!("        {line}\n")).collect();
    let project = Project::empty();
    project.write("w.flow", format!("step a:\n    output o = \"o\"\n    bash:\n{lines}"));
    project
}

#[test]
fn one_that_is_never_closed_is_refused_where_it_opens() {
    assert_refused(
        &with_script("echo 'é{{{{' > {{o}}\nif true; then\n    cat >> {{o}} <<END\n    tool: 1\n    END\nfi"),
        "run w.flow",
        "
        error: this here-document is never closed
         --> w.flow:6:26
          |
        6 |             cat >> {{o}} <<END
          |                          ^^^^^
          |
          = note: the shell would take the rest of the script as text, and not run it
          = help: the `END` on line 8 is indented; line it up with the script's least indented line
        ",
    );
}

#[test]
fn the_help_names_the_likely_cause() {
    for (script, help) in [
        ("cat <<-END\n  a\n  END", "line 6 is indented with spaces, and `<<-` removes only tabs"),
        ("cat <<END\nEND of {{o}}\nEND \ntrue", "line 6 has blanks after it"),
        ("cat <<END\na\nEND > {{o}}", "line 6 has other text after it"),
        ("cat <<END\na \\\nEND", "line 6 is joined to the line before"),
        ("cat <<'END'\na\n'END'", "line 6 is written differently"),
        ("cat <<END\nENDING", "a line that holds only `END`"),
        ("{{raw(\"true\")}}\ncat <<É", "a line that holds only `É`"),
    ] {
        with_script(script).flow("check w.flow").refuses().says("never closed").says(help);
    }
    Project::new("step a:\n    script \"sh\": cat <<EOF").flow("check w.flow").refuses().says("never closed");
}

#[test]
fn what_only_looks_like_one_runs() {
    let project = with_script(
        "echo $((1<<2)) '<<A' > {{o}} # <<B\ncat <<<C >> {{o}}\ncat <<END >> {{o}}\n{{raw(\"d\\nEND\")}}\necho e >> {{o}}",
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "4 <<A\nC\nd\ne\n");
}
