//! Kinds of input and output, long lists of them, and odd names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use snapbox::str;

use crate::Snapshots;
use crate::common::{Project, Running, dedent};

#[test]
fn a_folder_starts_empty_and_a_temporary_file_goes() {
    let project = Project::new(
        r#"
        param n = 1
        step make:
            output folder = dir("folder")
            output scrap = temp("scrap")
            bash: test -z "$(ls -A {{folder}})"; touch {{folder}}/{{n}}; echo {{n}} > {{scrap}}
        step use:
            output o = "used"
            bash: cat {{make.scrap}} > {{o}}; ls {{make.folder}} >> {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("run w.flow --n 2").succeeds();
    assert_eq!(project.read("used"), "2\n2\n");
    assert!(!project.exists("scrap"));
}

#[test]
fn an_optional_output_is_none_if_absent() {
    let project = Project::new(
        r#"
        step scan:
            for n in [1, 2]
            output hits = optional("{{n}}.hits")
            bash: if [ {{n}} = 2 ]; then echo hit > {{hits}}; fi
        step follow:
            for s in scan
            when s.hits != none
            bash: echo {{s.hits}} >> ran
        step all:
            output o = "all"
            bash: echo {{scan.hits}} > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["2.hits"]);
    assert_eq!(project.read("all"), "2.hits\n");
    assert_eq!(project.flow("plan w.flow --json").json()["to_run"], 0);
}

#[test]
fn an_optional_input_is_none_for_an_empty_cell_but_not_for_a_slip() {
    let project = Project::new(
        r#"
        step align:
            for s in table("s.csv")
            input r2 = optional(s.r2)
            input both = ["w.flow", optional(s.r2)]
            bash: echo {{s.id}} {{["-2", r2]}} {{both}} >> ran
        "#,
    );
    project.write("b.fq", "").write("s.csv", "id,r2\na,\nb,b.fq\n").flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["a w.flow", "b -2 b.fq w.flow b.fq"]);
    project.edit("s.csv", "b.fq", "c.fq").flow("run w.flow").refuses_with(str![[r#"
error: c.fq does not exist, and no step writes it
 --> w.flow:3:11
  |
3 |     input r2 = optional(s.r2)
  |           ^^
  |
  = note: in the task align[b]
  = help: did you mean b.fq?
"#]]);
}

#[test]
fn a_fileset_prints_as_its_prefix_and_stands_for_all_its_files() {
    let project = Project::new(
        r#"
        step convert:
            input source = fileset("in", [".bed", ".bim"])
            output set = fileset("out/x", [".pgen", ".pvar"])
            bash: cp {{source}}.bed {{set}}.pgen; cp {{source}}.bim {{set}}.pvar
        step use:
            output o = "used"
            bash: echo {{convert.set}} $(cat {{convert.set}}.*) > {{o}}
        "#,
    );
    project.write("in.bed", "1\n").flow("run w.flow").refuses_with(str![[r#"
error: in.bim does not exist, and no step writes it
 --> w.flow:2:11
  |
2 |     input source = fileset("in", [".bed", ".bim"])
  |           ^^^^^^
  |
  = help: did you mean in.bed?
"#]]);
    project.write("in.bim", "2\n").flow("run w.flow").succeeds();
    project.write("in.bim", "33\n").flow("run w.flow").succeeds();
    assert_eq!(project.read("used"), "out/x 1 33\n");
    project.edit("w.flow", "; cp {{source}}.bim {{set}}.pvar", "").flow("run w.flow").fails().says("out/x.pvar");
}

#[test]
fn a_listfile_holds_items_or_records() {
    let project = Project::new(
        r#"
        step make:
            for s in [{id: "a,b"}]
            output o = "made"
            bash: touch {{o}}
        step list:
            output o = "lists"
            bash: cat {{listfile([1, "x y"])}} {{listfile([{id: "a", n: none}])}} {{listfile(make)}} {{listfile([])}} > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("lists"), "1\nx y\nid,n\na,\ns.id,o\n\"a,b\",made\n");
}

#[test]
fn a_gather_of_100_000_files_needs_a_listfile_and_is_told_so() {
    let project = Project::new(
        r#"
        step gather:
            input parts = glob("a-folder-whose-name-is-long-enough-to-pass-every-limit-on-a-command/*")
            output o = "count"
            bash: env printf '%s\n' {{parts}} | wc -l > {{o}}
        "#,
    );
    let folder = "a-folder-whose-name-is-long-enough-to-pass-every-limit-on-a-command";
    project.bash(&format!("mkdir {folder}; cd {folder}; seq 100000 | xargs touch")).succeeds();
    project.flow("run w.flow").fails().says("Argument list too long").says("listfile");
    project.edit("w.flow", r"env printf '%s\n' {{parts}}", "xargs ls -f < {{listfile(parts)}}");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("count"), "100000\n");
}

#[test]
fn death_by_sigpipe_is_explained() {
    Project::new("step peek:\n    bash: yes | head -1").flow("run w.flow").fails().says("SIGPIPE").says("head");
}

#[test]
fn paths_may_hold_spaces_brackets_and_any_bytes() {
    let project = Project::empty();
    let root = project.path(OsStr::from_bytes(b"my [1] pro\xe9ject"));
    let names: [&[u8]; 5] = [b"a b", b"[x]{y}*", b"caf\xe9", b"-dash", b"q'\"$(x)\n"];
    for name in names {
        project.write(root.join("in [2]").join(OsStr::from_bytes(&[name, b".txt"].concat())), name);
    }
    let workflow = r#"
        param data: dir
        step copy:
            for f in glob(data, "*.txt")
            output o = "{{stem(f)}}.copy"
            bash: cp {{f}} {{o}}; echo >> ran
        step gather:
            output o = dir("all [3]")
            bash: cp {{copy.o}} {{o}}
        "#;
    project.write(root.join(OsStr::from_bytes(b"w \xff.flow")), dedent(workflow));
    let flow = |arguments: &[&[u8]]| {
        let mut command = project.command("");
        command.current_dir(&root).args(arguments.iter().map(|word| OsStr::from_bytes(word)));
        Running::start(command).wait().succeeds()
    };
    flow(&[b"run", b"w \xff.flow", b"--data", b"in [2]"]);
    flow(&[b"resume"]);
    assert_eq!(project.read(root.join("ran")).len(), names.len());
    for name in names {
        let copy = root.join("all [3]").join(OsStr::from_bytes(&[name, b".copy"].concat()));
        assert_eq!(std::fs::read(copy).unwrap(), name);
    }
}
