//! All that a task declares counts, and nothing else does.

use crate::common::{Project, wait_until};
use crate::{NOTHING, reruns};

#[test]
fn every_branch_on_a_resource_counts() {
    let placeholders = [
        "256 if gpus > 0 else p",
        "1 if attempt == 1 else p",
        "[1, p][attempt - 1]",
        "min(p * 100, numThreads)",
        "[p for n in range(3) if n > numThreads]",
        "chosen",
    ];
    for placeholder in placeholders {
        let project = Project::new(&format!(
            "param p = 8\nstep a:\n    let chosen = 0 if numThreads > 8 else p\n    bash: echo $FLOW_TASK >> ran; echo {{{{{placeholder}}}}}"
        ));
        assert_eq!(reruns(&project, "run w.flow"), ["a"], "{placeholder}");
        assert_eq!(reruns(&project, "resume --numThreads 2 --retries 1"), NOTHING, "{placeholder}");
        project.flow("why a --p 9").succeeds().says("changed");
        assert_eq!(reruns(&project, "resume --p 9"), ["a"], "{placeholder}");
    }
}

#[test]
fn a_branch_that_no_resource_could_choose_does_not() {
    let project = Project::new(
        "param p = 8\nparam q = 1\nstep a:\n    bash: echo $FLOW_TASK >> ran; echo {{numThreads if q > 0 else p}}",
    );
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    assert_eq!(reruns(&project, "resume --p 9"), NOTHING);
}

#[test]
fn a_file_in_such_a_branch_is_a_dependency() {
    let project = Project::new(
        r#"
        param v = 1
        step use:
            output o = "o"
            bash: cat {{"/dev/null" if gpus > 0 else make.o}} > {{o}}
        step make:
            output o = temp("model")
            bash: echo {{v}} > {{o}}
        "#,
    );
    project.flow("run w.flow use").succeeds();
    project.flow("resume --v 2").succeeds();
    assert_eq!(project.read("o"), "2\n");
}

#[test]
fn the_configs_setup_counts_but_for_its_comments() {
    let project =
        Project::new("step a:\n    output o = \"o\"\n    bash: echo $FLOW_TASK >> ran; echo ${RELEASE-} > {{o}}");
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    project.write("config.yml", "setup: export RELEASE=1").flow("plan w.flow").says("`setup` in the config changed");
    assert_eq!(reruns(&project, "resume"), ["a"]);
    assert_eq!(reruns(project.write("config.yml", "setup: |\n  # Ours\n\n  export RELEASE=1\n"), "resume"), NOTHING);
    assert_eq!(reruns(project.write("config.yml", "setup: export RELEASE=2"), "resume"), ["a"]);
    assert_eq!(project.read("o"), "2\n");
}

#[test]
fn empty_subfolders_count_in_outputs_and_in_sources() {
    let project = Project::new(
        r#"
        param n = 2
        step a:
            output o = dir("d")
            bash: echo $FLOW_TASK >> ran; for i in $(seq {{n}}); do mkdir {{o}}/s$i; done
        step b:
            input i = dir("given")
            output o = "o"
            bash: echo $FLOW_TASK >> ran; echo $(ls {{a.o}}) $(ls {{i}}) > {{o}}
        "#,
    );
    project.bash("mkdir given").succeeds();
    assert_eq!(reruns(&project, "run w.flow"), ["a", "b"]);
    assert_eq!(reruns(&project, "resume --n 3"), ["a", "b"]);
    assert_eq!(reruns(project.remove("d/s1"), "resume"), ["a"]);
    project.bash("mkdir given/new").succeeds();
    assert_eq!(reruns(&project, "resume"), ["b"]);
    assert_eq!(project.read("o"), "s1 s2 s3 new\n");
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn an_output_depends_on_the_one_that_its_path_is_made_from() {
    for output in [r#"fileset(genome.fa, [".bwt"])"#, r#""{{genome.fa}}.bwt""#, r#"genome.fa + ".bwt""#, "beside"] {
        let project = Project::new(&format!(
            r#"
            param v = "ACGT"
            step index:
                let beside = parent(genome.fa) / "g.fa.bwt"
                output {output}
                bash: cd ref; cat *.fa > g.fa.bwt
            step genome:
                output fa = "ref/g.fa"
                bash: echo {{{{v}}}} > {{{{fa}}}}
            "#
        ));
        project.flow("run w.flow index").succeeds();
        project.flow("resume --v TTTT").succeeds();
        assert_eq!(project.read("ref/g.fa.bwt"), "TTTT\n", "{output}");
    }
}

#[test]
fn a_file_in_env_holds_from_the_tasks_own_folder() {
    let project = Project::new(
        "param ref: file = \"ref.fa\"\nstep a:\n    output o = \"o\"\n    env = {REF: ref}\n    workdir = tmp\n    bash: cat $REF > {{o}}",
    );
    project.write("ref.fa", "ACGT").flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "ACGT");
    project.bash("cp -r . ../copy; cd ../copy; flow resume").succeeds().says("nothing ran");
}

/// The change comes while the third of six tasks runs, and is undone once the run is over.
#[test]
fn a_change_to_a_folder_or_a_long_list_during_the_run_is_never_kept() {
    let folder = r#"dir("refs")"#;
    for (input, changed) in [(folder, "refs/7"), (r#"glob("refs/*")"#, "refs/7"), (folder, "refs/new")] {
        let project = Project::new(&format!(
            r#"
            step a:
                for n in range(6)
                input i = {input}
                output o = "o/{{{{n}}}}"
                max_parallel = 1
                bash:
                    if (({{{{n}}}} == 2)); then mkdir -p waits; until [ -d go ]; do sleep 0.02; done; fi
                    find {{{{i}}}} -type f | xargs cat | sort -u > {{{{o}}}}
            "#
        ));
        project.bash("mkdir refs; for n in {1..40}; do echo v1 > refs/$n; done").succeeds();
        let run = project.start("run w.flow");
        wait_until("the third task runs", || project.exists("waits"));
        project.write(changed, "oops\n").write("go/now", "");
        run.wait().succeeds().says(&format!("{changed} changed while a["));
        project.bash("echo v1 > refs/7; rm -f refs/new; flow resume").succeeds();
        assert_eq!(project.bash("sort -u o/*").stdout, "v1\n", "{input}, {changed}");
        project.flow("resume").succeeds().says("nothing ran");
    }
}

#[test]
fn a_task_may_write_a_file_of_its_input_folder_again_with_the_same_bytes() {
    let project =
        Project::new("step a:\n    input d = dir(\"ref\")\n    bash: echo $FLOW_TASK >> ran; echo index > {{d}}/g.fai");
    assert_eq!(reruns(project.write("ref/g.fai", "index\n"), "run w.flow"), ["a"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn a_source_counts_in_env_in_a_text_and_in_setup_from_any_workdir() {
    let uses = ["env = {REF: ref}\n    bash: true", "bash: echo {{\"--in={{ref}}\"}}", "bash: true # by setup"];
    for used in uses {
        let project = Project::new(&format!("param ref: file = \"ref.sh\"\nstep a:\n    workdir = tmp\n    {used}"));
        project.write("config.yml", if used.contains("setup") { "setup: source ref.sh" } else { "" });
        project.write("ref.sh", "A=1").flow("run w.flow").succeeds();
        project.flow("resume").succeeds().says("nothing ran");
        project.write("ref.sh", "A=22").flow("resume").succeeds().says("1 task ran");
    }
}

#[test]
fn a_program_that_is_edited_during_its_first_run_runs_again_but_one_that_the_task_writes_does_not() {
    let project = Project::new(
        r#"
        step a:
            bash:
                echo $FLOW_TASK >> ran; echo true $RANDOM $$ > made.sh; bash made.sh
                bash tool.sh; mkdir -p waits; until [ -d go ]; do sleep 0.02; done
        "#,
    );
    let run = project.write("tool.sh", "true").write("made.sh", "").start("run w.flow");
    wait_until("the task runs", || project.exists("waits"));
    project.write("tool.sh", "true # mended").write("go/now", "");
    run.wait().succeeds().says("tool.sh changed while a ran");
    assert_eq!(reruns(&project, "resume"), ["a", "a"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn a_checkpoint_does_not_outlive_the_program_that_wrote_it_unless_it_is_kept() {
    for (options, expected) in [("", "new\n"), ("--keep long", "old\nnew\n")] {
        for edited in ["sim.sh", "w.flow"] {
            let project = Project::new(
                r#"
                step long:
                    output o = "o"
                    bash: (bash sim.sh; true) >> {{checkpoint}}/log; test -d go; cp {{checkpoint}}/log {{o}}
                "#,
            );
            project.write("sim.sh", "echo old").flow("run w.flow").fails();
            match edited {
                "sim.sh" => project.write(edited, "echo new"),
                _ => project.edit(edited, "bash sim.sh", "echo new"),
            };
            project.write("go/now", "").flow(&format!("resume {options}")).succeeds();
            assert_eq!(project.read("o"), expected, "{edited} {options}");
        }
    }
}

#[test]
fn the_users_of_a_service_run_again_when_its_program_changes() {
    let project = Project::new(
        r#"
        step server:
            service = true
            output d = dir("served")
            bash: bash serve.sh > new; mv new {{d}}/answer; sleep 600
        step client:
            for n in range(2)
            output o = "o/{{n}}"
            bash: echo $FLOW_TASK >> ran; cp {{server.d / "answer"}} {{o}}
        "#,
    );
    assert_eq!(reruns(project.write("serve.sh", "echo 1"), "run w.flow").len(), 2);
    assert_eq!(reruns(&project, "resume"), NOTHING);
    assert_eq!(reruns(project.write("serve.sh", "echo 22"), "resume o/0"), ["client[0]"]);
    assert_eq!(reruns(&project, "run w.flow"), ["client[1]"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
    assert_eq!(project.read("o/1"), "22\n");
}

#[test]
fn a_file_whose_name_depends_on_a_resource_counts() {
    for placeholder in [r#"echo {{text("db{{numThreads}}")}}"#, r#"cat {{file("db{{numThreads}}")}}"#] {
        let project = Project::new(&format!("step a:\n    output o = \"o\"\n    bash: {placeholder} > {{{{o}}}}"));
        project.write("db1", "old\n").flow("run w.flow").succeeds();
        project.write("db1", "new\n").flow("run w.flow").succeeds();
        assert_eq!(project.read("o"), "new\n");
    }
}

#[test]
fn a_service_counts_for_a_task_that_only_comes_after_it() {
    let project = Project::new(
        r#"
        step data:
            output o = temp("data")
            bash: cat {{file("in")}} > {{o}}
        step server:
            service = true
            output address = "address"
            bash: cat {{data.o}} > {{address}}.new; mv {{address}}.new {{address}}; sleep 60
        step client:
            after server
            output o = "o"
            bash: echo $FLOW_TASK >> ran; cat addr* > {{o}}
        "#,
    );
    assert_eq!(reruns(project.write("in", "1"), "run w.flow"), ["client"]);
    assert_eq!(reruns(project.write("in", "2"), "run w.flow"), ["client"]);
    assert_eq!(reruns(project.remove("data"), "run w.flow"), NOTHING);
    assert_eq!(reruns(&project, "run w.flow --force server"), ["client"]);
    assert_eq!(project.read("o"), "2");
}

#[test]
fn forcing_a_step_discards_its_checkpoints() {
    let project = Project::new("step a:\n    bash: echo x >> {{checkpoint}}/n; cp {{checkpoint}}/n seen; false");
    project.flow("run w.flow").fails();
    project.flow("run w.flow --force a").fails();
    assert_eq!(project.read("seen"), "x\n");
}

#[test]
fn a_file_that_the_script_only_reads_may_be_edited_during_its_first_run() {
    let project = Project::new(
        "step a:\n    output o = \"o\"\n    bash: cat seed > {{o}}; mkdir -p started; until [ -d go ]; do sleep 0.02; done",
    );
    let running = project.write("seed", "old").start("run w.flow");
    crate::common::wait_until("the task has started", || project.exists("started"));
    project.write("seed", "newer").write("go/now", "");
    running.wait().succeeds().says("seed changed");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "newer");
}

#[test]
fn a_removed_temporary_output_that_the_workflow_reads_is_made_again() {
    let project = Project::new(
        "step a:\n    output o = temp(\"list\")\n    bash: echo $FLOW_TASK >> ran; echo x > {{o}}\n\
         step b:\n    for n in lines(a.o)\n    output o = \"b/{{n}}\"\n    bash: echo $FLOW_TASK >> ran; touch {{o}}",
    );
    assert_eq!(reruns(&project, "run w.flow"), ["a", "b[x]"]);
    assert_eq!(reruns(project.remove("list"), "run w.flow"), ["a"]);
}

#[test]
fn why_shows_the_script_of_the_step_that_is_asked_about() {
    let project = Project::new(
        "param v = 1\nstep a:\n    output bam = \"a\"\n    bash: echo {{v}} > {{bam}}\n\
         step b:\n    output vcf = \"b\"\n    bash: echo {{a.bam}} > {{vcf}}",
    );
    project.flow("run w.flow").succeeds();
    project.flow("why b --v 2").succeeds().says("echo {{a.bam}} > {{vcf}}");
}

#[test]
fn a_log_that_a_tool_writes_and_the_script_shows_is_no_input() {
    let project = Project::new("step a:\n    bash: bash tool; tail tool.log");
    project.write("tool", "date +%N >> tool.log").write("tool.log", "earlier\n").flow("run w.flow").succeeds();
    project.flow("run w.flow").succeeds().says("nothing ran");
}

#[test]
fn a_services_program_may_be_edited_while_it_serves() {
    let project = Project::new(
        r#"
        step server:
            service = true
            output address = "address"
            bash: sh serve.sh {{address}}
        step client:
            output o = "o"
            bash: echo $FLOW_TASK >> ran; cat {{server.address}} > {{o}}; sed -i s/v1/v2/ serve.*
        "#,
    );
    project.write("serve.sh", "echo v1 > $1.new; mv $1.new $1; sleep 60");
    for ran in [&["client"][..], &["client"], &[]] {
        assert_eq!(reruns(&project, "run w.flow"), ran);
    }
    assert_eq!(project.read("o"), "v2\n");
    project.remove(".flow").flow("run w.flow --adopt").succeeds();
    assert_eq!(reruns(project.edit("serve.sh", "v2", "v3"), "run w.flow"), ["client"]);
}

#[test]
fn a_chain_whose_program_was_edited_during_a_link_runs_again() {
    let project = Project::new(
        "step a:\n    output o = \"o\"\n    chain = 5\n    walltime = 5m\n    bash: bash sim.sh {{checkpoint}}/state {{o}}",
    );
    project.write("sim.sh", "echo v1 >> $1; sed -i '1s/v[1]/v2/' $0; (( $(wc -l < $1) == 3 )) || exit 75; cp $1 $2");
    project.flow("run w.flow").succeeds().says("sim.sh changed");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "v2\nv2\nv2\n");
    project.flow("run w.flow").succeeds().says("nothing ran");
}
