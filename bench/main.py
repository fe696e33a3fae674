"""Prints the tables of docs/performance.md. Start it through bench/run."""

import argparse

import cluster
import peers
import wide
from work import ENGINES


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("table", choices=["peers", "wide", "slurm", "sge"])
    parser.add_argument("rows", nargs="*", help="only these")
    parser.add_argument("--peers", default=",".join(list(ENGINES)[1:]), help="only these, with commas between")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the sizes of `wide`")
    arguments = parser.parse_args()
    if arguments.table == "peers":
        peers.compare(arguments.rows or list(peers.ROWS), [peer for peer in arguments.peers.split(",") if peer])
    elif arguments.table == "wide":
        wide.compare(arguments.rows or list(wide.SHAPES), arguments.scale)
    else:
        cluster.compare(arguments.table, arguments.rows or ["many", "sos", "idle"])


if __name__ == "__main__":
    main()
