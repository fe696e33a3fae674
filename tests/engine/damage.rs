//! Each kind of journal, cut short or with a bit flipped. What is lost is run again or asked about, and never guessed.
//! `FLOW_TEST_STRIDE=1` damages every byte.

use std::fs;

use crate::common::{Project, Ran, wait_until};
use crate::concurrently;

const WORKFLOW: &str = r#"
    param word = "old"
    step a:
        output "kept"
        bash: echo flow > kept
    step b:
        output x = "x"
        bash:
            echo said {{word}}; echo {{word}} > x
            if [ -d stall ]; then echo $PPID > new; mv new stall/worker; sleep 1000; fi
            echo whole >> x
"#;

/// Run 1 is done, and the user has edited one of its outputs.
fn edited() -> Project {
    let project = Project::new(WORKFLOW);
    // A job whose manager is not on record may be on another machine, and is given this long.
    project.write("config.yml", "max_silence: 1s").flow("run w.flow").succeeds();
    project.bash("printf mine > kept; touch -d '1 hour ago' kept").succeeds();
    project
}

/// So is run 2, which had another word.
fn finished() -> Project {
    let project = edited();
    project.flow("resume --word new").succeeds();
    project
}

fn compacted() -> Project {
    let project = finished();
    project.bash("until ls .flow/runs/*.base; do flow resume; done").succeeds();
    project
}

/// Run 2 lost its manager and its worker at once, with `x` half written.
fn crashed() -> Project {
    let project = edited();
    project.bash("mkdir stall").succeeds();
    let run = project.start("resume --word new");
    wait_until("the task runs and has printed", || {
        project.exists("stall/worker") && project.flow("logs b").stdout == "said new\n"
    });
    run.signal(libc::SIGSTOP);
    project.bash("kill -9 $(cat stall/worker); rm -r stall").succeeds();
    run.kill();
    project.await_no_processes();
    project
}

/// Goes back to the word of run 1, whose result is still on record and must not pass for the file that is there.
fn check(project: &Project, damage: &str) {
    let answers = |arguments: &str| -> Ran {
        let ran = project.flow(arguments);
        assert!(ran.status <= 2, "{damage}: {arguments}: {}", ran.text());
        ran
    };
    answers("status");
    let printed = answers("logs b").stdout;
    assert!(["", "said old\n", "said new\n"].contains(&printed.as_str()), "{damage}: {printed}");
    // A refusal must not wear off.
    if let Some(refused) = (0..2).map(|_| answers("resume --word old")).take_while(|ran| ran.status != 0).last() {
        assert!(refused.text().contains("would replace"), "{damage}: {}", refused.text());
        assert_eq!(answers("run w.flow b --overwrite").status, 0, "{damage}");
    }
    assert_eq!([project.read("x"), project.read("kept")], ["old\nwhole\n", "mine"], "{damage}");
}

/// `pattern` names one file under `.flow/`. Several projects share the work, since much of it is waiting.
fn survives_damage_to(prepare: fn() -> Project, pattern: &str) {
    let stride: Option<usize> = std::env::var("FLOW_TEST_STRIDE").ok().map(|stride| stride.parse().unwrap());
    let shares = if stride.is_some() { 4 } else { 2 };
    let cases = (0..shares).flat_map(|share| [(share, true), (share, false)]);
    concurrently(cases, |(share, cuts)| {
        let project = prepare();
        let path = project.bash(&format!("cp -a . ../saved; ls .flow/{pattern}")).succeeds().stdout.trim().to_owned();
        let whole = fs::read(project.path(&path)).unwrap();
        assert!(!whole.is_empty());
        let positions = (0..whole.len()).step_by(stride.unwrap_or(whole.len().div_ceil(6)));
        for position in positions.skip(share).step_by(shares) {
            let mut flipped = whole.clone();
            flipped[position] ^= 1 << (position % 8);
            let (how, damaged) = if cuts { ("cut", &whole[..position]) } else { ("flipped", &flipped[..]) };
            project.bash("rm -rf .flow ./*; cp -a ../saved/. .").succeeds();
            check(project.write(&path, damaged), &format!("{path} {how} at byte {position}"));
        }
    });
}

/// Without its first record, a run gets a few seconds to show that it is alive. The two cases wait together.
#[test]
fn to_the_ledger_of_a_finished_or_crashed_run() {
    concurrently([finished, crashed], |prepare| survives_damage_to(prepare, "runs/2.run"));
}

#[test]
fn to_a_compacted_base() {
    survives_damage_to(compacted, "runs/*.base");
}

#[test]
fn to_an_inbox() {
    survives_damage_to(crashed, "jobs/*.inbox0");
}

#[test]
fn to_a_workers_journal() {
    survives_damage_to(crashed, "jobs/*.journal");
}

#[test]
fn to_a_jobs_log() {
    survives_damage_to(crashed, "logs/2.log");
}
