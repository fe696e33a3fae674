use crate::common::{Project, dedent};

fn with_module(workflow: &str) -> Project {
    let project = Project::new(workflow);
    let module = r#"
        param reads: [file]
        param label = "raw"
        mem = 100M
        step count:
            for f in reads
            output o = "qc/{{label}}/{{name(f)}}"
            bash: bash {{here / "count.sh"}} {{f}} > {{o}}
        step total:
            output o = "qc/{{label}}.total"
            bash: echo {{mem}} $(cat {{count.o}}) > {{o}}
        "#;
    project.write("lib/qc.flow", dedent(module)).write("lib/count.sh", "wc -l < $1").write("a.fq", "1\n2\n3\n");
    project
}

#[test]
fn a_file_may_be_imported_many_times_with_its_params_bound() {
    let project = with_module(
        r#"
        mem = 200M
        import "lib/qc.flow" as before(reads = ["a.fq"])
        import "lib/qc.flow" as later(reads = trim.o, label = "trimmed")
        step trim:
            for n in lines(choose.o)
            output o = "{{n}}.fq"
            bash: head -n {{n}} a.fq > {{o}}
        step choose:
            output o = "chosen"
            bash: seq 2 > {{o}}
        step report:
            output o = "report"
            bash: cat {{before.total.o}} {{later.total.o}} > {{o}}
        "#,
    );
    project.flow("run w.flow before").succeeds();
    assert!(project.exists("qc/raw.total") && !project.exists("chosen"));
    project.flow("run w.flow --set later.total.mem=300M").succeeds();
    assert_eq!(project.read("report"), "100M 3\n300M 1 2\n");
}

#[test]
fn mistakes_in_an_import_are_named() {
    for (line, cause) in [
        (r#"import "lib/qc.flow" as qc"#, "needs a value for `reads`"),
        (r#"import "lib/qc.flow" as qc(reads = [], lable = "x")"#, "did you mean `label`?"),
        (r#"import "lib/qc.flow" as qc(reads = 1)"#, "expected a list of file, but this is an int"),
        (r#"import "qc.flow" as qc"#, "can't read qc.flow"),
        (r#"import "w.flow" as again"#, "imports itself"),
        ("import \"lib/qc.flow\" as qc(reads = [])\nlet x = qc.cuont", "did you mean `count`?"),
    ] {
        with_module(line).flow("check w.flow").refuses().says(cause).never_says(" errors");
    }
}
