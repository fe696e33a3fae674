"""One description of some work, written out for each engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Work:
    """`count` samples, each through the same stages, then one task that gathers the last stage."""

    count: int
    # Bash, in which IN, OUT and NUMBER stand for the task's own.
    stages: tuple[str, ...]
    gathers: bool = True

    @property
    def reads_files(self) -> bool:
        return "IN" in self.stages[0]

    def command(self, stage: int, source: str, target: str, number: str) -> str:
        return self.stages[stage].replace("IN", source).replace("OUT", target).replace("NUMBER", number)

    def tasks(self) -> Iterator[tuple[str, str, str]]:
        """Each task's input, output and command. The input is empty if there is none."""
        for stage in range(len(self.stages)):
            for number in map(str, range(self.count)):
                source = path(stage - 1, number) if stage or self.reads_files else ""
                yield source, path(stage, number), self.command(stage, source, path(stage, number), number)

    def last_outputs(self) -> list[str]:
        return [path(len(self.stages) - 1, str(number)) for number in range(self.count)]

    def lay_out(self, folder: Path) -> None:
        for stage in range(-1, len(self.stages)):
            (folder / path(stage, "")).parent.mkdir()
        (folder / "list.txt").write_text("".join(f"{output}\n" for output in self.last_outputs()))
        for number in range(self.count if self.reads_files else 0):
            (folder / path(-1, str(number))).write_text(f"{number}\n")

    def check(self, folder: Path) -> None:
        result = folder / ("all.txt" if self.gathers else self.last_outputs()[0])
        if result.read_text() != "".join(f"{number}\n" for number in range(self.count)):
            raise RuntimeError(f"{result} is wrong")


GATHER = "xargs cat < list.txt > all.txt"


def path(stage: int, number: str) -> str:
    return f"s{stage + 1}/{number}.txt"


def for_flow(work: Work) -> str:
    text = ""
    for stage in range(len(work.stages)):
        if stage:
            text += f"step s{stage}:\n    for s in s{stage - 1}\n    let i = s.i\n    input source = s.out\n"
        else:
            text += f"step s0:\n    for i in range({work.count})\n"
            text += f'    input source = "{path(-1, "{{i}}")}"\n' * work.reads_files
        text += f'    output out = "{path(stage, "{{i}}")}"\n'
        text += f"    bash: {work.command(stage, '{{source}}', '{{out}}', '{{i}}')}\n"
    gather = f'step gather:\n    input s{len(work.stages) - 1}.out\n    output "all.txt"\n    bash: {GATHER}\n'
    return text + gather * work.gathers


def for_make(work: Work) -> str:
    text = "SHELL := /bin/bash\n" + f"all.txt: {' '.join(work.last_outputs())}\n\t{GATHER}\n" * work.gathers
    return text + "".join(f"{out}: {source}\n\t{command.replace('$', '$$')}\n" for source, out, command in work.tasks())


def for_ninja(work: Work) -> str:
    # Ninja's own shell is /bin/sh, which every command here suits and which starts faster than bash.
    text = "rule run\n  command = $line\n"
    text += "".join(
        f"build {out}: run {source}\n  line = {line.replace('$', '$$')}\n" for source, out, line in work.tasks()
    )
    return text + f"build all.txt: run {' '.join(work.last_outputs())}\n  line = {GATHER}\n" * work.gathers


def for_xargs(work: Work) -> str:
    return "".join(f"{command}\n" for _, _, command in work.tasks())


def for_hyperqueue(work: Work) -> str:
    tasks = [(source, out, command) for source, out, command in work.tasks()]
    return f"""
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
import os
with LocalCluster(worker_config=WorkerConfig(cores=len(os.sched_getaffinity(0)))) as cluster:
    job, made = Job(), {{}}
    def add(command, deps):
        return job.program(["bash", "-c", command], deps=deps, stdout=None, stderr=None)
    for source, out, command in {tasks!r}:
        made[out] = add(command, [made[source]] if source in made else [])
    if {work.gathers}:
        add({GATHER!r}, [made[out] for out in open("list.txt").read().split()])
    client = cluster.client()
    client.wait_for_jobs([client.submit(job)])
"""


def for_snakemake(work: Work) -> str:
    last = f'expand("{path(len(work.stages) - 1, "{i}")}", i=range({work.count}))'
    text = f"rule gather:\n    input: {last}\n" + f'    output: "all.txt"\n    shell: "{GATHER}"\n' * work.gathers
    for stage in range(len(work.stages)):
        text += f"rule s{stage}:\n" + f'    input: "{path(stage - 1, "{i}")}"\n' * bool(stage or work.reads_files)
        text += f'    output: "{path(stage, "{i}")}"\n'
        text += f"    shell: {work.command(stage, '{input}', '{output}', '{wildcards.i}')!r}\n"
    return text


def for_sos(work: Work, task_line: str = "") -> str:
    text = ""
    for stage in range(len(work.stages)):
        text += f"[default_{stage + 1}]\n"
        if stage:
            text += "input: group_by=1\n"
        elif work.reads_files:
            text += f'input: [f"{path(-1, "{i}")}" for i in range({work.count})], group_by=1\n'
        else:
            text += f"input: for_each=dict(i=range({work.count}))\n"
        text += f'output: f"{path(stage, "{_index}")}"\n{task_line}'
        text += f"bash: expand=True\n    {work.command(stage, '{_input}', '{_output}', '{_index}')}\n\n"
    return text + f'[default_99]\ninput: group_by="all"\noutput: "all.txt"\nbash:\n    {GATHER}\n' * work.gathers


@dataclass(frozen=True)
class Engine:
    file: str
    write: Callable[[Work], str]
    # Bash, in which CORES stands for the machine's.
    run: str
    plan: str = ""


SNAKEMAKE = "snakemake -q --cores CORES --scheduler=greedy --scheduler-subsample=2 --max-jobs-per-timespan 1000000/1s"
ENGINES = {
    "flow": Engine("w.flow", for_flow, "flow run w.flow --quiet", "flow plan w.flow"),
    "make": Engine("Makefile", for_make, "make -rs -jCORES", "make -rn"),
    "ninja": Engine("build.ninja", for_ninja, "ninja --quiet -jCORES", "ninja -n"),
    "xargs": Engine("commands", for_xargs, f"xargs -d '\\n' -n1 -PCORES bash -c < commands && {GATHER}"),
    "HyperQueue": Engine("hq.py", for_hyperqueue, "python3 hq.py"),
    "Snakemake": Engine("Snakefile", for_snakemake, SNAKEMAKE, SNAKEMAKE + " -n"),
    "SoS": Engine("w.sos", for_sos, "sos run w.sos -v0 -j CORES", "sos dryrun w.sos -v0 -j CORES"),
}
