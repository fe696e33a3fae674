//! `chain` and `{{checkpoint}}`.

use crate::{project, run_until_written};

const THREE_LINKS: &str = r#"
    param seed = 1
    step long:
        output out = "out"
        walltime = 5m
        chain = 3
        bash:
            echo {{seed}} >> {{checkpoint}}/links
            links=$(wc -l < {{checkpoint}}/links)
            if [[ $links == 2 && -e pause ]]; then echo yes > paused; sleep 300; fi
            [[ $links -ge 3 ]] || exit 75
            cp {{checkpoint}}/links {{out}}
"#;

#[test]
fn a_chain_that_is_too_short_fails_and_resumes_where_it_was() {
    let project = project(THREE_LINKS);
    project.flow("run w.flow --chain 2").fails().says("end of its chain");
    project.flow("resume --chain 1").succeeds();
    assert_eq!(project.read("out"), "1\n1\n1\n");
    assert_eq!(project.bash("find .flow/checkpoints -type f").stdout, "");
}

#[test]
fn a_changed_param_starts_the_chain_afresh() {
    let project = project(THREE_LINKS);
    project.flow("run w.flow --chain 1").fails();
    project.flow("run w.flow --seed 2").succeeds();
    assert_eq!(project.read("out"), "2\n2\n2\n");
}

#[test]
fn a_run_that_is_interrupted_in_mid_chain_keeps_the_checkpoint() {
    let project = project(THREE_LINKS);
    project.write("pause", "");
    let run = run_until_written(&project, "paused");
    run.signal(libc::SIGINT);
    run.wait().exits(130);
    project.flow("resume --chain 1").succeeds();
    assert_eq!(project.read("out"), "1\n1\n1\n");
}

#[test]
fn a_link_that_ignores_the_warning_is_ended_and_continued() {
    let project = project(
        r#"
        step long:
            output out = "out"
            walltime = 8s
            chain = 20
            bash:
                if [[ -e {{checkpoint}}/warned ]]; then touch {{out}}; exit; fi
                kept={{checkpoint}}
                trap ': > "$kept/warned"' USR1
                while true; do sleep 0.2 || true; done
        "#,
    );
    project.flow("run w.flow").succeeds();
}

#[test]
fn a_link_that_succeeds_after_its_warning_is_continued_whatever_it_wrote() {
    for (output, file) in [("dir(\"out\")", "out/result"), ("\"out\"", "out")] {
        let project = project(&format!(
            r#"
            step long:
                output {output}
                walltime = 6s
                chain = 20
                bash:
                    kept={{{{checkpoint}}}}
                    if [[ -e $kept/warned ]]; then echo whole > {file}; exit; fi
                    trap ': > "$kept/warned"; exit 0' USR1
                    echo half > {file}
                    while true; do sleep 0.2 || true; done
            "#
        ));
        project.flow("run w.flow").succeeds();
        assert_eq!(project.read(file), "whole\n");
    }
}

#[test]
fn a_real_failure_ends_the_chain() {
    let project = project("step long:\n    walltime = 5m\n    chain = 5\n    bash: echo $FLOW_TASK >> ran; exit 3");
    project.flow("run w.flow").fails().says("exit status 3");
    assert_eq!(project.take_ran(), ["long"]);
}

#[test]
fn a_chain_without_a_walltime_is_refused() {
    project("step long:\n    chain = 5\n    bash: true").flow("run w.flow").refuses().says("needs a `walltime`");
}
