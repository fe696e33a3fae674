//! Each form of the compared pipeline gives the same table.

use crate::common::{Project, repository};
use crate::page;

fn gives_the_table(command: &str) {
    let project = Project::empty();
    for block in page::blocks("docs/comparison.md") {
        project.write(block.file.unwrap(), block.text);
    }
    for run in 1..=3 {
        project.write(format!("data/run{run}.fa"), ">read\nACGT\n".repeat(run));
    }
    let engines = repository("target/other-engines/bin");
    project.bash(&format!("export HOME=$PWD PATH='{}':$PATH; {command}", engines.display())).succeeds();
    assert_eq!(project.read("results/summary.tsv"), "p1\t4\np2\t2\n");
}

#[test]
fn flow() {
    gives_the_table("flow run count.flow");
}

#[test]
#[ignore = "needs Snakemake, from tests/docs/setup"]
fn snakemake() {
    gives_the_table("snakemake --cores 2");
}

/// SoS listens on an outside interface, so it gets a network with nothing but loopback.
#[test]
#[ignore = "needs SoS, from tests/docs/setup, and root"]
fn sos() {
    gives_the_table("unshare -n bash -ec 'ip link set lo up; sos run count.sos'");
}
