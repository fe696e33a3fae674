//! How tasks share the machine, and how their processes end.

use crate::common::Project;
use crate::is_alive;

/// The most tasks that ran at once. Each waits until `width` have started, so fewer at once would never end.
fn widest(settings: &str, options: &str, width: u32) -> u32 {
    let project = Project::new(&format!(
        "step a:\n    for i in range(8)\n    {settings}\n    bash:
        echo 1 >> log
        until (( $(grep -c '^1' log) >= {width} )); do sleep 0.02; done
        sleep 0.05
        echo -1 >> log"
    ));
    project.write("config.yml", "max_mem: 10G").flow(&format!("run w.flow {options}")).succeeds();
    let changes: Vec<i32> = project.read("log").lines().map(|line| line.parse().unwrap()).collect();
    (1..changes.len()).map(|count| changes[..count].iter().sum::<i32>()).max().unwrap() as u32
}

#[test]
fn cores_memory_and_limits_are_all_accounted() {
    assert_eq!(widest("numThreads = 1", "-j 4", 4), 4);
    assert_eq!(widest("numThreads = 2", "-j 5", 2), 2);
    assert_eq!(widest("mem = 3G", "-j 8", 3), 3);
    assert_eq!(widest("max_parallel = 2", "-j 8", 2), 2);
    assert_eq!(widest("numThreads = 1", "-j 8 -J 3", 3), 3);
}

#[test]
fn a_task_that_asks_for_more_than_the_machine_gets_all_of_it() {
    let project = Project::new("step a:\n    numThreads = 999\n    bash: echo {{numThreads}} $OMP_NUM_THREADS > got");
    project.flow("run w.flow -j 3 --mem 900T").succeeds().says("this machine has");
    assert_eq!(project.read("got"), "3 3\n");
}

#[test]
fn one_sample_moves_on_while_another_still_runs() {
    let project = Project::new(
        r#"
        step first:
            for id in ["slow", "quick"]
            output out = "{{id}}.1"
            bash: until [ {{id}} = quick ] || [ -e quick.2 ]; do sleep 0.02; done; touch {{out}}
        step second:
            for f in first
            output out = "{{f.id}}.2"
            bash: cp {{f.out}} {{out}}
        "#,
    );
    project.flow("run w.flow -j 2").succeeds();
    assert!(project.exists("slow.2"));
}

#[test]
fn the_longest_path_goes_first() {
    let project = Project::new(
        r#"
        step lone:
            bash: echo lone >> order
        step chain:
            for i in range(3)
            after chain[i - 1] if i > 0 else none
            bash: echo {{i}} >> order
        "#,
    );
    project.flow("run w.flow -j 1").succeeds();
    assert!(project.read("order").starts_with("0\n1\n"));
}

#[test]
fn walltime_ends_the_whole_tree() {
    let project = Project::new(
        r#"
        step a:
            output out = "out"
            bash:
                trap '' TERM
                sleep 1000 & echo $! > child
                setsid sleep 1000 & echo $! > escaped
                touch {{out}}
                wait
        "#,
    );
    // A busy machine may need longer to get as far as `wait`.
    let got_far_enough = |seconds: u32| {
        let ran = project.flow(&format!("run w.flow --walltime {seconds}s")).fails();
        ran.says(&format!("out of time (walltime = {seconds}s)")).says(&format!("--set a.walltime={}s", 2 * seconds));
        project.exists(".flow/partial/out.partial")
    };
    assert!([1, 5, 25].into_iter().any(got_far_enough));
    assert!(!is_alive(&project, "child") && !is_alive(&project, "escaped") && !project.exists("out"));
}

#[test]
fn a_retry_after_a_timeout_has_double_the_time() {
    let project = Project::new(
        "step a:\n    walltime = 1s\n    retries = 6\n    bash: [ {{attempt}} -gt 1 ] || sleep 1000; echo {{walltime}} > got",
    );
    project.flow("run w.flow").succeeds();
    // A busy machine may need more than one retry.
    let given: Vec<u64> = project.recorded_results().iter().map(|result| result.walltime.unwrap()).collect();
    assert!(given.starts_with(&[1, 2]), "{given:?}");
    assert_eq!(project.read("got"), format!("{}\n", given.last().unwrap()));
}

#[test]
fn a_writer_that_outlives_its_shell_is_waited_for_and_an_idler_is_ended() {
    let project = Project::new(
        r#"
        step a:
            output sum = "sum"
            bash:
                sleep 1000 & echo $! > idler
                seq 100000 > >(total=0; while read -r n; do total=$((total + n)); done; echo $total > {{sum}})
        step b:
            bash: test "$(cat {{a.sum}})" = 5000050000
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert!(!is_alive(&project, "idler"));
}

#[test]
fn a_flood_of_output_keeps_its_start_and_its_end() {
    let project =
        Project::new("step a:\n    bash: echo first; head -c 50M /dev/zero | tr '\\0' x; echo; echo last; false");
    project.flow("run w.flow").fails().says("| last");
    let log = project.flow("logs a").succeeds().stdout;
    assert!(log.starts_with("first\n") && log.ends_with("last\n") && log.contains("left out") && log.len() < 2 << 20);
}

#[test]
fn verbose_shows_what_tasks_print() {
    let project = Project::new("step a:\n    for i in range(2)\n    bash: echo out {{i}}; printf err >&2");
    project.flow("run w.flow -v").succeeds().says("a[0]| out 0\n").says("a[1]| err\n");
    assert_eq!(project.flow("resume --force a --quiet").succeeds().text(), "");
}
