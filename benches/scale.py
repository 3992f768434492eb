#!/usr/bin/env python3
"""Check that time is linear in the number of items, and that the server stays small.

Runs a file of no-op items, and then one ten times as long, each on a fresh server.
Exits 1 if either target is missed. Linux only: memory is read from /proc.
"""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import harness
import processes

GROWTH = 10
MAX_RATIO = 12
MAX_MEGABYTES = 100


class Sample(NamedTuple):
    seconds: float
    megabytes: float


def measure(binary: Path, count: int, parallel: int) -> Sample:
    """Time one call, from the request to the reply."""
    config = f"""
        [limits]
        max_parallel = {parallel}
        max_items = {count}

        [agents.no_op]
        command = ["/bin/echo", "ok"]
    """
    with harness.serve(binary, config) as client:
        lines = "".join(f"item-{index}\n" for index in range(count))
        (client.project / "items.txt").write_text(lines, encoding="utf-8")
        start = time.perf_counter()
        reply = client.call({"items_file": "items.txt"})
        sample = Sample(
            time.perf_counter() - start, processes.megabytes(client.server_pid, "VmHWM")
        )
    harness.expect_completed(reply, count)
    return sample


def main() -> int:
    parser = harness.argument_parser(__doc__)
    parser.set_defaults(repetitions=1)
    parser.add_argument(
        "--items",
        type=harness.positive_integer,
        default=10_000,
        help="the size of the smaller run",
    )
    parser.add_argument("--parallel", type=harness.positive_integer, default=8)
    options = parser.parse_args()

    counts = {f"{n:,} items": n for n in (options.items, options.items * GROWTH)}
    timings: dict[str, list[float]] = {name: [] for name in counts}
    peak = 0.0
    for _ in range(options.repetitions):
        for name, count in counts.items():
            sample = measure(options.binary, count, options.parallel)
            timings[name].append(sample.seconds)
            peak = max(peak, sample.megabytes)

    small, large = counts
    ratio = statistics.median(timings[large]) / statistics.median(timings[small])
    harness.report(f"No-op items, {options.parallel} at a time", timings, small)
    print(f"\nTime ratio: {ratio:.2f}x (target: at most {MAX_RATIO}x)")
    print(f"Server's peak memory: {peak:.1f} MB (target: under {MAX_MEGABYTES} MB)")
    return 0 if ratio <= MAX_RATIO and peak < MAX_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
