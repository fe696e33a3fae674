"""Times commands in scratch folders."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
REPOSITORY = Path(__file__).resolve().parent.parent


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    # Of the largest single process.
    megabytes: float

    def __str__(self) -> str:
        time_taken = f"{self.seconds * 1000:.0f} ms" if self.seconds < 0.1 else f"{self.seconds:.2f} s"
        return f"{time_taken}, {self.megabytes:.0f} MB"


@contextmanager
def scratch() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="flow-bench-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def measure(command: str, folder: Path, status: int = 0) -> Cost:
    """GNU time reports the memory, since a child of this process would start out as large as it is."""
    with tempfile.NamedTemporaryFile("r") as memory, tempfile.TemporaryFile() as errors:
        words = ["/usr/bin/time", "-qf", "%M", "-o", memory.name, "sh", "-c", command.replace("CORES", str(CORES))]
        # SoS keeps its state in the home folder.
        environment = {**os.environ, "HOME": str(folder)}
        os.sync()
        began = time.perf_counter()
        ended = subprocess.run(
            words, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=errors, check=False
        )
        seconds = time.perf_counter() - began
        if ended.returncode != status:
            errors.seek(0)
            raise RuntimeError(f"{command} exited with {ended.returncode}:\n{errors.read()[-2000:].decode()}")
        return Cost(seconds, int(memory.read()) / 1024)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
