//! A broken statement gives one error, and hides no other.

use super::{LIBRARY, WORKFLOW, errors, load};

#[test]
fn what_relies_on_a_broken_statement_gets_no_error() {
    for (good, broken) in [
        ("as qc(reads = cut.set)", "as qc(reads = cut.set"),
        ("import \"lib.flow\"", "import 'lib.flow'"),
        ("import \"lib.flow\"", "import \"{{rows}}\""),
        ("samples: file?", "samples: fiel"),
        ("param samples", "parameter samples"),
        ("    1,  # the first", "    1 1,"),
        ("    1,  # the first\n\n    2,", "1 1,\n2,"),
        ("let rows = sort(", "let rows = sort(("),
        ("let rows = ", "lett rows = "),
        ("let rows = ", "let rows "),
        ("mem = 1.5G", "mem = 1.5 G B"),
        ("mem = 1.5G", "mem = 1.5X"),
        ("step cut:", "step cut"),
        ("step cut:", "step cut: bash: true"),
        ("step cut:", "rule cut:"),
        ("step merge:", "step merge-all:"),
        ("for i, s in enumerate(rows)", "for i, s of enumerate(rows)"),
        ("for k in ks[:2]", "for k in ks[:2]:"),
        ("for key, runs in group(cut, [.k])", "for key, runs in group(cut, [.k]"),
        ("and k not in", "&& k not in"),
        ("input before = ", "input: before = "),
        ("    let label", "  lte label"),
        ("output set = temp(", "output set = temp"),
        ("    output set", "output set"),
        ("\n    output set", "    output set"),
        ("\n    bash:", " bash:"),
        ("    bash:", ",   bash:"),
        ("step cut:", "step\" cut:"),
        ("{{s.id}} $((", "{{s.'id}} $(("),
        ("step cut:", "stepcut:"),
        ("for i, s in", "for (i, s) in"),
        ("    bash:", "    shell:"),
        ("    bash:", "    bash"),
        ("{{s.id}} $((", "{{s.}} $(("),
        ("[.k])", "[.k, {a: 1, a: 2}])"),
        ("script \"python3 -u\"", "script \"\""),
    ] {
        assert!(WORKFLOW.contains(good), "{good}");
        let source = WORKFLOW.replacen(good, broken, 1);
        let found = errors(&[("w.flow", &source), ("lib.flow", LIBRARY)]);
        assert_eq!(found.lines().count(), 1, "{broken}:\n{found}");

        let found = errors(&[("w.flow", &(source + "let a = nothing\nlet b = 1 + true")), ("lib.flow", LIBRARY)]);
        assert_eq!(found.lines().count(), 3, "{broken}:\n{found}");
    }
}

#[test]
fn a_step_whose_loop_is_unreadable_may_have_many_tasks() {
    let source = "step a:\n fro n in [1]\n output o = \"{{n}}\"\n bash: true\nstep b:\n for r in a\n bash: {{r.n}}";
    assert_eq!(errors(&[("w.flow", source)]), "w.flow:2: `fro` does not start a statement\n");
}

#[test]
fn statements_that_are_indented_below_a_broken_one_are_not_missed() {
    let source = "step a:\n for n in [1]:\n  output o = \"o\"\n  bash: true\nstep b:\n bash: cat {{a.o}}";
    assert_eq!(errors(&[("w.flow", source)]), "w.flow:2: unexpected `:`\n");
}

#[test]
fn the_body_of_a_python_style_loop_is_checked_unless_it_follows_a_script() {
    let source = "step a:\n for i in range(3):\n  memory = 1G\n  bash: echo {{i}} {{typo}}";
    let expected =
        "w.flow:2: unexpected `:`\nw.flow:3: there is no setting `memory`\nw.flow:4: there is nothing called `typo`\n";
    assert_eq!(errors(&[("w.flow", source)]), expected);

    let source = "step a:\n python: import sys\n for line in sys.stdin:\n  n = 1\n  print(n)";
    assert_eq!(errors(&[("w.flow", source)]), "w.flow:3: unexpected `:`\n");
}

#[test]
fn a_line_of_a_script_that_lost_its_indent_is_no_second_setting_or_script() {
    for line in ["env | sort", "python x.py"] {
        let source = format!("step a:\n env = {{A: 1}}\n bash: true\n {line}");
        assert_eq!(errors(&[("w.flow", &source)]).lines().count(), 1, "{line}");
    }
}

#[test]
fn the_body_of_a_step_with_a_broken_first_line_is_checked() {
    assert_eq!(errors(&[("w.flow", "step a\n when 1\n bash: {{x}}")]).lines().count(), 3);
}

#[test]
fn a_workflow_can_be_planned_unless_a_step_param_or_output_is_unknown() {
    for (top, own, can_be_planned) in [
        ("let x = (", "let y = x", true),
        ("assert (", "mem = (", true),
        ("param n: int = 1X", "input i = (", true),
        ("#", "python: {{", true),
        ("#", "python print(1)", true),
        ("#", "for i in [1]:", true),
        ("memory 4G", "threads: 4", true),
        ("default a a", "#", true),
        ("#", "memory x = 1", false),
        ("param n = (", "#", false),
        ("let x = (\nparam n = x", "#", false),
        ("default (", "#", false),
        ("rule b:", "#", false),
        ("#", "output p = (", false),
        ("#", "outptu p = \"p\"", false),
        ("#", "when (", false),
        ("let x = (", "let y = x\n output y", false),
        ("step b:\n let x = (\n bash: true", "output b.x", false),
    ] {
        let source = format!("{top}\nstep a:\n output o = \"o\"\n {own}\n bash: true");
        assert_eq!(load(&[("w.flow", &source)]).is_ok(), can_be_planned, "{source}");
    }
}
