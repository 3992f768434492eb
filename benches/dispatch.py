#!/usr/bin/env python3
"""Measure the cost of dispatch: no-op items through MCP, beside xargs.

The server's time covers its start, the handshake, the call, its records and its exit.
"""

from __future__ import annotations

import subprocess
from pathlib import Path

import harness

NO_OP = ["/bin/echo", "ok"]


def through_server(binary: Path, items: list[str], parallel: int) -> None:
    config = f"""
        [limits]
        max_parallel = {parallel}
        max_items = {len(items)}

        [agents.no_op]
        command = {NO_OP}
    """
    with harness.serve(binary, config) as client:
        reply = client.call({"items": items})
    if not reply["launched"] == reply["completed"] == len(items):
        raise harness.BenchmarkError(f"not every item completed: {reply}")


def through_xargs(items: list[str], parallel: int) -> None:
    finished = subprocess.run(
        ["xargs", f"-P{parallel}", "-n1", *NO_OP],
        input="\n".join(items),
        env=harness.bare_environment(),
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
    )
    if len(finished.stdout.splitlines()) != len(items):
        raise harness.BenchmarkError("xargs did not run every item")


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--items", type=harness.positive_integer, default=1000)
    parser.add_argument("--parallel", type=harness.positive_integer, default=8)
    options = parser.parse_args()

    items = [f"item-{index}" for index in range(options.items)]
    parallel: int = options.parallel
    baseline = f"xargs -P{parallel} -n1"
    contenders = {
        baseline: lambda: through_xargs(items, parallel),
        "parallel-subagents": lambda: through_server(options.binary, items, parallel),
    }
    timings = harness.time_interleaved(contenders, options.repetitions)
    title = f"{len(items):,} no-op items, {parallel} at a time"
    harness.report(f"{title}, {options.repetitions} repetitions", timings, baseline)


if __name__ == "__main__":
    main()
