"""Work on a real scheduler, whose commands must be on PATH."""

import json
import subprocess
import time
from pathlib import Path

from measure import measure, print_header, print_row, scratch
from work import Work, for_flow, for_sos

JOBS = 8
SOS_HOSTS = f"""
localhost: localhost
hosts:
  localhost: {{address: localhost}}
  slurm:
    address: localhost
    queue_type: pbs
    status_check_interval: 1
    max_running_jobs: {JOBS}
    task_template: |
      #!/bin/bash
      #SBATCH -J {{job_name}} -o /dev/null
      {{command}}
    submit_cmd: sbatch --parsable {{job_file}}
    submit_cmd_output: "{{job_id}}"
    status_cmd: squeue -j {{job_id}}
    kill_cmd: scancel {{job_id}}
"""


def run_flow(work: Work, config: str) -> tuple[float, str]:
    """Gives the time, and the cost in words."""
    with scratch() as folder:
        work.lay_out(folder)
        (folder / "w.flow").write_text(for_flow(work))
        (folder / "config.yml").write_text(config)
        cost = measure("flow run w.flow --quiet", folder)
        work.check(folder)
        log = (folder / ".flow/runs/1.log").read_text()
        jobs = sum(int(word.removeprefix("count=")) for word in log.split() if word.startswith("count="))
        files = sum(path.is_file() for path in (folder / ".flow").rglob("*"))
        return cost.seconds, f"{cost}, {jobs} jobs, {files} files in `.flow`"


def against_local(executor: str, tasks: int) -> None:
    work = Work(tasks // 3, ("echo NUMBER > OUT", "cat IN > OUT", "cat IN > OUT"))
    local, local_cost = run_flow(work, "")
    cluster, cluster_cost = run_flow(work, f"executor: {executor}\nmax_running_jobs: {JOBS}\n")
    print_row(
        f"{tasks:,} tasks in three steps, on {executor}",
        cluster_cost,
        f"local: {local_cost}",
        f"{cluster / local:.2f}x its time",
    )


def against_sos() -> None:
    work = Work(1000, ("cat IN > OUT",) * 3)
    own, own_cost = run_flow(work, f"executor: slurm\nmax_running_jobs: {JOBS}\nstatus_check_interval: 1\n")
    with scratch() as folder:
        work.lay_out(folder)
        (folder / "w.sos").write_text(for_sos(work, f"task: trunk_size={work.count // JOBS}\n"))
        (folder / "hosts.yml").write_text(SOS_HOSTS)
        cost = measure("sos run w.sos -v0 -c hosts.yml -q slurm", folder)
        work.check(folder)
    print_row(
        "1,000 samples x 3 `cat` steps, gather",
        own_cost,
        f"SoS, {JOBS} jobs a step: {cost}",
        f"{cost.seconds / own:.1f}x faster",
    )


def idle_manager(executor: str) -> None:
    def ticks(pid: int) -> int:
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[11:15]))

    with scratch() as folder:
        (folder / "w.flow").write_text("step a:\n    for i in range(200)\n    bash: sleep 1000\n")
        words = ["flow", "run", "w.flow", "--quiet", "--executor", executor, "-J", "200"]
        with subprocess.Popen(words, cwd=folder) as manager:
            time.sleep(40)
            before = ticks(manager.pid)
            time.sleep(30)
            share = (ticks(manager.pid) - before) / 30
            jobs = json.loads(subprocess.check_output(["flow", "status", "--json"], cwd=folder))["jobs"]
            measure("flow cancel", folder)
    print_row(f"Watching {jobs['running']} running and {jobs['queued']} queued jobs", f"{share:.1f}% of a core", "", "")


def compare(executor: str, parts: list[str]) -> None:
    print_header("Work", "flow", "Compared with", "Ratio")
    if "many" in parts:
        against_local(executor, 100_002 if executor == "slurm" else 10_002)
    if "sos" in parts and executor == "slurm":
        against_sos()
    if "idle" in parts:
        idle_manager(executor)
