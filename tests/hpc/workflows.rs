//! The examples in workflows/mpi, workflows/dask and workflows/chain.

use std::collections::BTreeSet;

use crate::common::{Project, repository};
use crate::{executor, installed, is_local, set_up};

fn copy_of(folder: &str) -> Project {
    let mut project = Project::empty().on_executor_under_test();
    for entry in std::fs::read_dir(repository("workflows").join(folder)).unwrap() {
        let entry = entry.unwrap();
        if entry.path().is_file() {
            project.write(entry.file_name(), std::fs::read(entry.path()).unwrap());
        }
    }
    // The tests run as root, with many more ranks and threads than cores.
    let variables = [
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_mpi_yield_when_idle", "1"),
        ("OMP_WAIT_POLICY", "passive"),
    ];
    for (name, value) in variables {
        project = project.with_variable(name, value);
    }
    project
}

#[test]
fn the_hybrid_simulation_gives_the_same_result_however_it_is_spread() {
    let (one, spread) = (copy_of("mpi"), copy_of("mpi"));
    let on_one = one.start("run hybrid.flow --days 2 --set simulate.ranks=1 --set simulate.numThreads=1");
    // Twenty cores, where a node has sixteen.
    let threads = if is_local() { 1 } else { 5 };
    spread.flow(&format!("run hybrid.flow --days 2 --set simulate.numThreads={threads}")).succeeds();
    on_one.wait().succeeds();

    for path in ["slow/day1.txt", "fast/day1.txt", "hottest.tsv"].map(|path| format!("results/{path}")) {
        assert_eq!(spread.read(&path), one.read(&path));
    }
    assert_ne!(one.read("results/slow/day1.txt"), one.read("results/slow/day0.txt"));
    let ranks = spread.sorted_lines("results/fast/day1.ranks");
    assert_eq!(ranks.len(), 4);
    for (rank, line) in ranks.iter().enumerate() {
        let is_right =
            line.starts_with(&format!("rank {rank} of 4 ")) && line.ends_with(&format!(" {threads} threads"));
        assert!(is_right, "{ranks:?}");
    }
    let nodes: BTreeSet<_> = ranks.iter().map(|line| line.split(' ').nth(5)).collect();
    assert_eq!(nodes.len(), if is_local() { 1 } else { 2 }, "{ranks:?}");
    // Ranks and threads are no part of the fingerprint.
    assert_eq!(one.flow("plan hybrid.flow --days 2 --json").json()["to_run"], 0);
}

fn count_primes_with_dask(workflow: &str, output: &str) {
    let project = copy_of("dask");
    set_up(&project, &format!("source {}", installed("dask/bin/activate")));
    let interface = if executor() == "sge" { "lan" } else { "lo" };
    project.flow(&format!("run {workflow} --interface {interface}")).succeeds();
    assert_eq!(project.read(output), "9592\n");
}

#[test]
fn dask_runs_as_services() {
    count_primes_with_dask("services.flow", "results/primes.txt");
}

#[test]
fn dask_runs_through_mpi() {
    count_primes_with_dask("mpi.flow", "results/primes-mpi.txt");
}

#[test]
fn the_chain_outlives_two_walltimes_and_gives_the_uninterrupted_result() {
    let (whole, chained) = (copy_of("chain"), copy_of("chain"));
    let uninterrupted = whole.start("run checkpoint.flow --walltime 9m");
    // On a busy machine, each link gets less done.
    chained.flow("run checkpoint.flow --chain 100").succeeds();
    uninterrupted.wait().succeeds();
    assert_eq!(whole.read("results/links.txt"), "1\n");
    assert!(chained.read("results/links.txt").trim().parse::<u32>().unwrap() >= 3);
    assert_eq!(chained.read("results/digest.txt"), whole.read("results/digest.txt"));
}
