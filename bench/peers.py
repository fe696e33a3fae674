"""The same work through flow and through its peers."""

import subprocess
import time
from dataclasses import dataclass

from measure import REPOSITORY, Cost, measure, print_header, print_row, scratch
from work import ENGINES, Work

# Stands for any short task. Every engine starts a shell for it.
ECHO = ("echo NUMBER > OUT",)
CATS = ("cat IN > OUT",) * 3
# A measurement is repeated, and the best kept, until it has had this long.
REPEAT_SECONDS = 4
MOST_REPEATS = 10


@dataclass(frozen=True)
class Row:
    title: str
    work: Work
    # run, plan, again (after a run), or slow (again, with 1 ms added to each call to the file system)
    mode: str
    peers: tuple[str, ...]


ROWS = {
    "shell": Row(
        "10,000 short shell scripts, gather",
        Work(10_000, ("n=$((NUMBER + 0)); echo $n > OUT",)),
        "run",
        ("make", "ninja", "xargs", "HyperQueue"),
    ),
    "cat": Row(
        "1,000 samples x 3 `cat` steps, gather",
        Work(1000, CATS),
        "run",
        ("make", "ninja", "HyperQueue", "Snakemake", "SoS"),
    ),
    "plan": Row("Plan 100,000 tasks", Work(100_000, ECHO), "plan", ("make", "ninja", "Snakemake")),
    "again": Row("Nothing to do, 30,000 tasks", Work(10_000, CATS), "again", ("make", "ninja")),
    "slow": Row("Nothing to do, 3,000 tasks, 1 ms a file-system call", Work(1000, CATS), "slow", ("ninja",)),
    "one": Row(
        "One task, start to end",
        Work(1, ECHO, gathers=False),
        "run",
        ("make", "ninja", "HyperQueue", "Snakemake", "SoS"),
    ),
    "million-plan": Row("Plan a million tasks", Work(1_000_000, ECHO), "plan", ()),
    "million": Row("Run a million tasks", Work(1_000_000, ECHO), "run", ()),
}


def cost_of(row: Row, name: str) -> Cost:
    engine, costs, began = ENGINES[name], list[Cost](), time.monotonic()
    while not costs or time.monotonic() - began < REPEAT_SECONDS and len(costs) < MOST_REPEATS:
        with scratch() as folder:
            row.work.lay_out(folder)
            (folder / engine.file).write_text(engine.write(row.work))
            if row.mode == "plan":
                costs.append(measure(engine.plan, folder))
                continue
            first = measure(engine.run, folder)
            row.work.check(folder)
            if row.mode == "run":
                costs.append(first)
                continue
            command = engine.run
            if row.mode == "slow":
                shim = folder / "slow.so"
                subprocess.run(
                    [
                        "rustc",
                        "-O",
                        "--edition=2024",
                        "--crate-type=cdylib",
                        "-o",
                        shim,
                        REPOSITORY / "bench/slow_calls.rs",
                    ],
                    check=True,
                )
                command = f"LD_PRELOAD={shim} {command}"
            written = (folder / "all.txt").stat().st_mtime_ns
            costs.extend(measure(command, folder) for _ in range(5 if row.mode == "again" else 2))
            if (folder / "all.txt").stat().st_mtime_ns != written:
                raise RuntimeError(f"{name} ran something again")
            break
    return min(costs)


def compare(rows: list[str], peers: list[str]) -> None:
    """A peer's cell ends with its time over flow's."""
    print_header("Work", "flow", *peers)
    for row in (ROWS[name] for name in rows):
        own = cost_of(row, "flow")
        costs = [cost_of(row, peer) if peer in row.peers else None for peer in peers]
        print_row(
            row.title, own, *(f"{cost} (**{cost.seconds / own.seconds:.1f}x**)" if cost else "" for cost in costs)
        )
