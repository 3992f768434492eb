#!/usr/bin/env python3
"""Measure how the time of an editing run grows with its items, beside an earlier build.

A run of N items works in a repository of N files. Each item adds one line to its own file,
which is merged, or committed to a branch. Exits 1 if a target is missed.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import harness
from workspaces import git, make_repository, through_server

Delivery = Callable[[harness.Client, list[str]], None]

FEW, MANY = 100, 1000
MAX_GROWTH = 12
MAX_SHARE_OF_EARLIER = 1.05
MAX_SHARE_OF_MERGING = 1.05

CONFIG = """
    [limits]
    max_parallel = 8

    [agents.append]
    command = ["/bin/sh", "-c", 'echo edited >>"$(grep -o "src/[0-9/]*.txt")" && echo ok']
"""


def to_branch(client: harness.Client, names: list[str]) -> None:
    reply = client.call({"items": names, "edit": True, "branch": "edits"})
    if reply.get("branches") != [{"name": "edits", "commits": len(names)}]:
        raise harness.BenchmarkError(f"not every edit was committed: {reply}")


def time_run(binary: Path, count: int, deliver: Delivery) -> float:
    """The seconds from the call to its reply, in a new repository."""
    with harness.serve(binary, CONFIG) as client:
        names = make_repository(client.project, count)
        git(client.project, "config", "user.name", "benchmark")
        git(client.project, "config", "user.email", "benchmark@example.invalid")
        start = time.perf_counter()
        deliver(client, names)
        return time.perf_counter() - start


def main() -> int:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--earlier", type=harness.existing_binary, help="a release build to race")
    parser.set_defaults(repetitions=5)
    options = parser.parse_args()

    few, many, earlier = f"{FEW} items", f"{MANY:,} items", f"{MANY:,} items, earlier build"
    few_commits, many_commits = f"{FEW} commits", f"{MANY:,} commits"
    contenders: dict[str, tuple[Path, int, Delivery]] = {
        few: (options.binary, FEW, through_server),
        many: (options.binary, MANY, through_server),
        few_commits: (options.binary, FEW, to_branch),
        many_commits: (options.binary, MANY, to_branch),
    }
    if options.earlier:
        contenders[earlier] = (options.earlier, MANY, through_server)
    timings: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(options.repetitions):
        for name, contender in contenders.items():
            timings[name].append(time_run(*contender))

    harness.report(f"Editing items, 8 at a time, {options.repetitions} repetitions", timings, few)
    print()
    is_met = True
    comparisons = [
        (many, few, MAX_GROWTH),
        (many, earlier, MAX_SHARE_OF_EARLIER),
        (many_commits, few_commits, MAX_GROWTH),
        (many_commits, many, MAX_SHARE_OF_MERGING),
    ]
    for name, other, target in comparisons:
        if other in timings:
            ratio = statistics.median(timings[name]) / statistics.median(timings[other])
            print(f"{name} over {other}: {ratio:.2f}x (target: at most {target}x)")
            is_met &= ratio <= target
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
