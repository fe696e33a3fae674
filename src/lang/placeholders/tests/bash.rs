use super::*;

fn bash(script: &str, value: Value) -> Result<String, Diagnostic> {
    fill(Language::Bash, script, value)
}

fn check(script: &str, value_type: Type) -> Result<(), Diagnostic> {
    Template::new(Language::Bash, script).check(value_type)
}

#[test]
fn simple_words_stay_readable() {
    for (script, value) in [
        ("cat ◊.bam --opt=◊ > ◊", "data/s_1-a"),
        ("◊ view", "samtools"),
        ("◊/tool ~/◊", "/opt/bin"),
        ("x=◊ cmd ◊", "chr1:5-9,a=b"),
        (r"bwa -R '@RG\tID:◊' $'@RG\tID:◊'", "s 1"),
        ("echo \"◊ and ◊\"", "it's"),
        ("for i in {1..◊}; do :; done", "10"),
        ("cat <<EOF\nid: ◊\nEOF", "a 'b'"),
        ("echo `du -B ◊` # ◊", "40G"),
    ] {
        assert_eq!(bash(script, text(value)).unwrap(), script.replace(MARK, value));
    }
}

#[test]
fn words_that_would_mean_something_else_are_quoted() {
    for (script, value) in [
        ("◊ x", "if"),
        ("◊ x", "a=b"),
        ("A=1 ◊ x", "a=b"),
        ("i◊ x", "f"),
        ("◊ ◊", "if"),
        ("echo ◊>f", "2"),
        ("echo ◊", "~"),
        ("echo ~◊", "root"),
        ("echo ◊", "*.txt"),
        ("echo ◊", ""),
        ("echo {a◊}", ",b"),
        ("echo [◊]", "a-z"),
        ("echo $a◊", "b"),
        ("[[ ◊ ]]", "-n"),
        ("[[ a =~ ^◊$ ]]", "."),
        ("case a in ◊) ;; esac", "esac"),
        ("echo ${a/◊/b}", "x/y"),
    ] {
        assert_eq!(bash(script, text(value)).unwrap(), script.replace(MARK, &format!("'{value}'")));
    }
}

#[test]
fn values_take_their_shell_form() {
    let pair = || list([text("a b"), Value::Int(2)]);
    let dashed = || Value::File(b"-x"[..].into());
    for (script, value, expected) in [
        ("p ◊", pair(), "p 'a b' 2"),
        ("a=(◊)", pair(), "a=('a b' 2)"),
        ("p \"◊\" '<◊>'", pair(), "p \"a b 2\" '<a b 2>'"),
        ("p ◊", list([text("--keep"), Value::None]), "p "),
        ("p ◊", list([text("a"), list([text("-k"), Value::None]), list([text("b")])]), "p a b"),
        ("p ◊ \"◊\" \"is ◊\"", Value::None, "p  \"\" \"is \""),
        ("x=◊; export y=◊; [ -n ◊ ]", Value::None, "x=''; export y=''; [ -n '' ]"),
        ("p ◊ \"◊\" a/◊ > ◊", dashed(), "p ./-x \"./-x\" a/-x > ./-x"),
        ("p ◊", list([dashed(), dashed(), text("-x")]), "p ./-x ./-x -x"),
        (
            "p ◊",
            list([Value::Bool(true), Value::Float(4.0), Value::Float(0.5), Value::Float(5e-8)]),
            "p true 4.0 0.5 5e-8",
        ),
        ("p $((a-◊)) ${a:◊}", Value::Int(-1), "p $((a-(-1))) ${a:(-1)}"),
        ("p # ◊", text("a\nb"), "p # ..."),
    ] {
        assert_eq!(bash(script, value).unwrap(), expected);
    }
}

#[test]
fn text_is_refused_where_it_would_be_code() {
    for script in [
        "echo $((◊ + 1))",
        "((x = \"◊\"))",
        "for ((i = 0; i < ◊; i++)); do :; done",
        "echo $[◊]",
        "let x=◊",
        "declare -i x=◊",
        "a[◊]=1",
        "a=([◊]=1)",
        "echo \"${a[◊]}\"",
        "echo ${a:1:◊}",
        "echo ${◊}",
        "[[ '◊' -eq 1 ]]",
        "if [[ -n a && 1 -lt ◊ ]]; then :; fi",
        "echo `cat ◊`",
        "echo \"`echo $(cat ◊)`\"",
        "cat <<EOF\n`cat ◊`\nEOF",
        "eval ◊",
        "A=1 2>/dev/null command eval 'cat ◊'",
        "case a in a) eval ◊;; esac",
        "f() { eval ◊; }",
        "time -p \\eval ◊",
        "trap 'rm ◊' EXIT",
        "sh -c \"cat ◊\"",
        "/bin/bash -euo pipefail -c 'cat ◊'",
        "bash -lc ◊",
        "ls | xargs -n 1 sh -c 'cat ◊'",
        r"find . -exec bash -c 'cat ◊' \;",
        "srun -n 2 env A=1 bash -c ◊",
        "apptainer exec a.sif bash -c ◊",
        "sbatch --wrap=\"cat ◊\"",
        "ssh -p 22 host cat ◊",
        "timeout 5 ssh host 'cat ◊'",
        "bash <<EOF\ncat ◊\nEOF",
        "ssh host <<'EOF'\ncat ◊\nEOF",
        "cat <<EOF | sh\ncat ◊\nEOF",
        "cat <<EOF |\ncat ◊\nEOF\nsh",
        "sh <<< ◊",
        "echo cat ◊ | bash",
        "cmd >& ◊",
    ] {
        assert!(check(script, Type::Text).is_err(), "{script}");
        assert!(check(script, Type::Int).is_ok() && check(script, Type::Any).is_ok(), "{script}");
        assert!(bash(script, text("a;b")).is_err(), "{script}");
        assert!(bash(script, Value::None).is_err(), "{script}");
        assert_eq!(bash(script, Value::Int(3)).unwrap().matches('3').count(), 1, "{script}");
    }
}

#[test]
fn what_pipelines_need_is_accepted() {
    for script in [
        "bash -c 'cmd \"$1\"' _ ◊",
        "bash run.sh -c ◊",
        "bash ◊ -c ◊",
        "◊ eval --in ◊ ◊=1",
        "bash -s -- ◊ <<'EOF'\necho $1\nEOF",
        "bash run.sh <<EOF\n◊\nEOF",
        "awk -v n=◊ '$3 > ◊ { print $◊ }'",
        "echo $(( $(wc -l < ◊) / 4 )) ◊",
        "[[ $(wc -l < ◊) -gt 0 ]]",
        "eval \"$(conda shell.bash hook)\"; cat ◊",
        "echo eval ◊; grep sh -c ◊",
        "rsync -e ssh ◊ ◊",
        "parallel gzip ::: ◊",
        "trap 'rm \"$x\"' EXIT\nx=◊",
        "echo $((1 << 2)) ◊\necho ◊",
        "f() { local x=◊; declare -a y=(◊); }",
        "while read -r a; do echo ◊; done < ◊",
        "diff <(sort ◊) <(sort ◊) 2>&1 | tee ◊",
        "cat <<EOF\n◊\nEOF\nsh -c true",
    ] {
        assert!(check(script, Type::Text).is_ok() && bash(script, text("it's a $b")).is_ok(), "{script}");
    }
}

#[test]
fn some_places_take_nothing() {
    for script in
        [r"echo \◊", "echo $◊", "echo \"$◊\"", r"echo $'\◊'", r"echo $'\c◊'", "cat <<◊\n", "◊=1", "cat <<A\n\\◊\nA"]
    {
        assert!(check(script, Type::Any).is_err(), "{script}");
    }
}

#[test]
fn some_places_take_only_harmless_text() {
    for script in ["ssh ◊ ls", "parallel 'cat ◊ {}' ::: a", "eval \"$(tool ◊)\"", "unset ◊", "declare ◊=1", "read ◊"]
    {
        assert!(check(script, Type::Text).is_ok() && bash(script, text("abc")).is_ok(), "{script}");
        assert!(bash(script, text("a[$(b)]")).is_err(), "{script}");
    }
}

#[test]
fn a_list_needs_a_place_for_many_words() {
    for script in ["p --in=◊", "p ◊.bai", "x=◊", "p > ◊", "[[ -f ◊ ]]", "p <<< ◊"] {
        assert!(check(script, Type::list(Type::Any)).is_err() && bash(script, list([text("a")])).is_err(), "{script}");
    }
}

#[test]
fn values_that_would_change_the_meaning_are_refused() {
    for (script, value, problem) in [
        ("rm ◊/x", Value::None, "joined"),
        ("rm \"◊/x\"", Value::None, "joined"),
        ("rm \"◊\"/x", Value::None, "joined"),
        ("p > ◊", Value::None, "redirection"),
        ("p ◊", list([record("a", Value::Int(1))]), "records"),
        ("p '◊'", text("a\0"), "NUL"),
        ("p $((◊))", text("40G"), "whole numbers"),
        ("p $((◊))", text("010"), "whole numbers"),
        ("p $((◊))", Value::Bool(true), "whole numbers"),
        ("cat <<'EOF'\n◊\nEOF", text("a\nEOF"), "end the here-document"),
        ("cat <<'EOF'\nE◊F\nEOF", text("O"), "end the here-document"),
        ("cat <<'AA'\n◊◊\nAA", text("A"), "end the here-document"),
        ("cat <<-'EOF'\n\t◊\nEOF", text("\ta"), "tab"),
        ("cat <<EOF\n$(echo ◊)\nEOF", text("a\nEOF\n"), "line break"),
        ("cat <<EOF\n$(\n◊\n)\nEOF", text("EOF"), "end the here-document"),
        ("x=$(cat <<EOF\n◊ $(echo ◊)\nEOF\n)", text("EOF"), "end the here-document"),
    ] {
        assert!(bash(script, value).unwrap_err().message.contains(problem), "{script}");
    }
}
