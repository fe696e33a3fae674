"""Counts primes on a Dask cluster.

Usage: primes.py LIMIT OUT --scheduler-file FILE, or under MPI: primes.py LIMIT OUT --interface NAME
"""

import argparse
from math import isqrt
from pathlib import Path

from distributed import Client

PIECES = 40


def count_primes(numbers: range) -> int:
    return sum(n > 1 and all(n % d for d in range(2, isqrt(n) + 1)) for n in numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("limit", type=int)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scheduler-file")
    parser.add_argument("--interface")
    options = parser.parse_args()
    if not options.scheduler_file:
        from dask_mpi import initialize

        # Rank 0 becomes the scheduler, rank 1 goes on as the client, and the rest are workers.
        initialize(interface=options.interface, dashboard=False, dashboard_address="127.0.0.1:0")
    client = Client(scheduler_file=options.scheduler_file)
    counts = client.map(count_primes, [range(first, options.limit, PIECES) for first in range(PIECES)])
    options.out.write_text(f"{sum(client.gather(counts))}\n")


if __name__ == "__main__":
    main()
