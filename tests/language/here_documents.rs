//! A here-document that never ends would swallow the rest of its script.

use snapbox::str;

use crate::common::Project;
use crate::{Snapshots, assert_refused};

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
        str![[r#"
error: this here-document is never closed
 --> w.flow:6:26
  |
6 |             cat >> {{o}} <<END
  |                          ^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: the `END` on line 8 is indented; line it up with the script's least indented line
"#]],
    );
}

#[test]
fn the_help_names_the_likely_cause() {
    for (script, message) in [
        (
            "cat <<-END\n  a\n  END",
            str![[r#"
error: this here-document is never closed
 --> w.flow:4:13
  |
4 |         cat <<-END
  |             ^^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: the `END` on line 6 is indented with spaces, and `<<-` removes only tabs; line it up with the script's least indented line
"#]],
        ),
        (
            "cat <<END\nEND of {{o}}\nEND \ntrue",
            str![[r#"
error: this here-document is never closed
 --> w.flow:4:13
  |
4 |         cat <<END
  |             ^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: the `END` on line 6 has blanks after it; remove them
"#]],
        ),
        (
            "cat <<END\na\nEND > {{o}}",
            str![[r#"
error: this here-document is never closed
 --> w.flow:4:13
  |
4 |         cat <<END
  |             ^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: the `END` on line 6 has other text after it; give it a line of its own
"#]],
        ),
        (
            "cat <<END\na \\\nEND",
            str![[r#"
error: this here-document is never closed
 --> w.flow:4:13
  |
4 |         cat <<END
  |             ^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: the `END` on line 6 is joined to the line before, which ends with a backslash; remove that backslash
"#]],
        ),
        (
            "cat <<'END'\na\n'END'",
            str![[r#"
error: this here-document is never closed
 --> w.flow:4:13
  |
4 |         cat <<'END'
  |             ^^^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: the `END` on line 6 is written differently; use the same capitals, and no quotes
"#]],
        ),
        (
            "cat <<END\nENDING",
            str![[r#"
error: this here-document is never closed
 --> w.flow:4:13
  |
4 |         cat <<END
  |             ^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: end its text with a line that holds only `END`, indented like the script's first line
"#]],
        ),
        (
            "{{raw(\"true\")}}\ncat <<É",
            str![[r#"
error: this here-document is never closed
 --> w.flow:5:13
  |
5 |         cat <<É
  |             ^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: end its text with a line that holds only `É`, indented like the script's first line
"#]],
        ),
    ] {
        with_script(script).flow("check w.flow").refuses_with(message);
    }
    Project::new("step a:\n    script \"sh\": cat <<EOF").flow("check w.flow").refuses_with(str![[r#"
error: this here-document is never closed
 --> w.flow:2:22
  |
2 |     script "sh": cat <<EOF
  |                      ^^^^^
  |
  = note: the shell would take the rest of the script as text, and not run it
  = help: end its text with a line that holds only `EOF`, indented like the script's first line
"#]]);
}

#[test]
fn what_only_looks_like_one_runs() {
    let project = with_script(
        "echo $((1<<2)) '<<A' > {{o}} # <<B\ncat <<<C >> {{o}}\ncat <<END >> {{o}}\n{{raw(\"d\\nEND\")}}\necho e >> {{o}}",
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "4 <<A\nC\nd\ne\n");
}
