//! Placeholders from end to end. Each place where one can stand is tested beside the code that quotes it.

use snapbox::str;

use crate::common::{Project, dedent};
use crate::{Snapshots, assert_refused};

const AWKWARD: &str = "-a 'b' \"c\" $(touch hacked) `d` \\e\nEOF\n{f}* 日本語 é";

/// Runs `script`, which must write `t` to `o`.
#[track_caller]
fn assert_arrives(script: &str) {
    let project = Project::empty();
    let script: String = dedent(script).lines().map(|line| format!("    {line}\n")).collect();
    project.write("w.flow", format!("param t: text\nstep show:\n    output o = \"shown\"\n{script}"));
    project.flow(&format!("run w.flow --t {}", shlex::try_quote(AWKWARD).unwrap())).succeeds();
    assert_eq!(project.read("shown").trim_end_matches('\n'), AWKWARD, "{script}");
    assert!(!project.exists("hacked"));
}

#[test]
fn text_arrives_exactly_in_bash() {
    assert_arrives("bash: printf %s {{t}} > {{o}}");
    assert_arrives("bash: printf %s '{{t}}' > '{{o}}'");
    assert_arrives(r#"bash: printf %s "$(printf %s "{{t}}")" > "{{o}}""#);
    assert_arrives("bash:\n    cat > {{o}} <<EOF\n    {{t}}\n    EOF");
    assert_arrives(r#"script "sh": printf %s {{t}} > {{o}}"#);
}

#[test]
#[ignore = "needs python3"]
fn values_are_python_literals() {
    assert_arrives(
        r#"
        python:
            assert {{[1, 2.5, true, none, 1h, 40G]}} == [1, 2.5, True, None, 3600, "40G"]
            assert {{ {id: "a", ns: [1]} }} == {"id": "a", "ns": [1]}
            with open({{o}}, "w", encoding="utf-8") as out:
                out.write({{t}})
        "#,
    );
    assert_arrives(r#"script "python3 -u": open({{o}}, "w", encoding="utf-8").write({{t}})"#);
}

#[test]
#[ignore = "needs Rscript"]
fn values_are_r_literals() {
    assert_arrives(
        r#"
        R:
            stopifnot(sum({{[1, 2.5]}}) == 3.5, is.null({{none}}), {{true}}, {{ {id: "a"} }}$id == "a")
            writeBin(charToRaw({{t}}), {{o}})
        "#,
    );
}

#[test]
fn only_placeholders_are_special_and_lists_are_words() {
    let project = Project::new(
        r#"
        param keep: file? = none
        param flags = "-n 1"
        step show:
            output o = "shown"
            bash:
                set -- one; x=two
                {
                    echo $1 ${x} '{print}' '\t' '{{{{x}}'
                    printf '<%s>' {{["a b", "c"]}} {{["--keep", keep]}} {{flags}} {{raw(flags)}}
                    echo {{40G}} {{1h}} {{4G / 1M}} {{4.0}} $(( {{1 + 2}} + 1 ))
                    cat
                } > {{o}}
        "#,
    );
    project.bash("echo input | flow run w.flow").succeeds();
    assert_eq!(project.read("shown"), "one two {print} \\t {{x}}\n<a b><c><-n 1><-n><1>40G 3600 4096 4.0 4\n");
}

#[test]
fn bash_is_strict() {
    for script in ["false; true", "false | true", "echo $NO_SUCH_VARIABLE"] {
        Project::new(&format!("step a:\n    bash: {script}")).flow("run w.flow").fails();
    }
}

#[test]
fn a_place_where_text_would_run_is_refused() {
    for (script, message) in [
        (
            "bash: echo $(( {{t}} ))",
            str![[r#"
error: bash evaluates this place as arithmetic, which takes only whole numbers and would run text as code
 --> w.flow:3:20
  |
3 |     bash: echo $(( {{t}} ))
  |                    ^^^^^
  |
  = help: write {{int(x)}}, or {{int(mem / 1M)}} for a size; for the key of an associative array, set `key={{x}}` first and use "$key"
"#]],
        ),
        (
            "bash: echo `echo {{t}}`",
            str![[r#"
error: text can't be quoted safely inside backticks
 --> w.flow:3:22
  |
3 |     bash: echo `echo {{t}}`
  |                      ^^^^^
  |
  = help: write $(...) instead of `...`
"#]],
        ),
        (
            "bash: eval {{t}}",
            str![[r#"
error: `eval` would run this text as code
 --> w.flow:3:16
  |
3 |     bash: eval {{t}}
  |                ^^^^^
  |
  = help: drop the `eval`, or set `x={{x}}` first and write eval 'cmd "$x"'; {{raw(x)}} inserts code on purpose
"#]],
        ),
        (
            "bash: sh -c 'echo {{t}}'",
            str![[r#"
error: a second shell would run this text as code
 --> w.flow:3:23
  |
3 |     bash: sh -c 'echo {{t}}'
  |                       ^^^^^
  |
  = help: pass it as an argument: bash -c 'cmd "$1"' _ {{x}}
"#]],
        ),
        (
            r#"python: print("{{t}}")"#,
            str![[r#"
error: only a number can stand inside a string in Python
 --> w.flow:3:20
  |
3 |     python: print("{{t}}")
  |                    ^^^^^
  |
  = help: a placeholder brings its own quotes, so move it out of the string: "prefix " + {{x}}, or `x = {{x}}` first and then f"prefix {x}"
"#]],
        ),
        (
            r#"R: cat("{{t}}")"#,
            str![[r#"
error: only a number can stand inside a string in R
 --> w.flow:3:13
  |
3 |     R: cat("{{t}}")
  |             ^^^^^
  |
  = help: a placeholder brings its own quotes, so move it out of the string: paste0("prefix ", {{x}})
"#]],
        ),
    ] {
        let project = Project::new(&format!("param t = \"x\"\nstep a:\n    {script}"));
        project.flow("check w.flow").refuses_with(message);
    }
}

#[test]
fn a_script_sees_its_settings_attempt_and_folders() {
    let project = Project::new(
        r#"
        step show:
            numThreads = 2
            mem = 100M
            retries = 1
            let half = mem / 2
            output o = "shown"
            bash:
                test ! -e {{tmp}}/left; touch {{tmp}}/left; echo {{tmp}} > where
                echo {{attempt}} >> {{checkpoint}}/attempts
                test {{attempt}} = 2
                {{mpirun}} echo {{numThreads}} {{mem}} {{half}} $(cat {{checkpoint}}/attempts) > {{o}}
        "#,
    );
    project.flow("run w.flow -j 2").succeeds();
    assert_eq!(project.read("shown"), "2 100M 50M 1 2\n");
    assert!(!project.exists(project.read("where").trim_end()));
}

#[test]
fn a_count_in_doubled_braces_is_refused() {
    assert_refused(
        &Project::new(
            r#"
            let pattern = "A{{2,5}}"
            step a:
                python: print(f"{base}{{3}}")
            "#,
        ),
        "check w.flow",
        str![[r#"
error: `{{2,5}}` is not a placeholder, but two braces always start one
 --> w.flow:1:17
  |
1 | let pattern = "A{{2,5}}"
  |                 ^^^^^^^
  |
  = help: write {2,5} for one pair of braces, as in a regular expression, or {{{{2,5}} for two pairs, as in a Python f-string

error: `{{3}}` is a placeholder with only a number in it, so its braces would vanish
 --> w.flow:3:27
  |
3 |     python: print(f"{base}{{3}}")
  |                           ^^^^^
  |
  = help: write {3} for one pair of braces, as in a regular expression; {{{{3}} for two pairs, as in a Python f-string; or 3 for the plain number

2 errors
"#]],
    );
    for count in ["3", " 12 ", "2,5", "2, 5", "3,", ",5"] {
        for line in ["bash: grep -E 'A◊'", "bash: echo {◊}", "bash: echo {{\"A◊\"}}", "output \"A◊\"\n    bash: true"]
        {
            let project = Project::new(&format!("step a:\n    {}", line.replace('◊', &["{{", count, "}}"].concat())));
            project.flow("check w.flow").refuses().says(&["write {", count.trim(), "} for one pair"].concat());
        }
    }
}

#[test]
fn a_count_arrives_when_written_as_the_help_says() {
    let project = Project::new("step a:\n    bash: echo 'A{3} A{{{{3}} A{{{{2,5}}' {{\"A{3} A{{{{3,}}\"}} > shown");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("shown"), "A{3} A{{3}} A{{2,5}} A{3} A{{3,}}\n");
}
