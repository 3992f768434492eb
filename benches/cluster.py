#!/usr/bin/env python3
"""Measure what a worker per slot saves on Slurm: short items, beside one srun for each.

Run it with `.ci/cluster --bench`, or on any Slurm login node. Each side runs once. The server's
time covers its start, its allocations, the project's trip to the nodes and its exit, and the
binary's trip too unless the nodes already have it.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness

SHORT_ITEM = ["/bin/echo", "ok"]
SRUN = ["srun", "--quiet", "--nodes=1", "--ntasks=1", "--export=NONE", "--chdir=/"]
SLURM_VARIABLES = ("SLURM_CONF", "LD_LIBRARY_PATH")


def slurm_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in SLURM_VARIABLES if name in os.environ}


def through_server(binary: Path, items: list[str], parallel: int) -> None:
    config = f"""
        [limits]
        max_parallel = {parallel}
        max_items = {len(items)}

        [agents.short]
        command = {SHORT_ITEM}
        launcher = "slurm"
    """
    with harness.fresh_home(config) as (project, environment):
        (project / "README.md").write_text("A project.\n", encoding="utf-8")
        environment |= slurm_environment()
        with harness.connect([binary.resolve()], project, environment) as client:
            harness.expect_completed(client.call({"items": items}), len(items))


def through_srun(items: list[str], parallel: int) -> None:
    def run(item: str) -> str:
        environment = harness.bare_environment() | slurm_environment()
        command = [*SRUN, *SHORT_ITEM]
        return subprocess.check_output(command, input=item, env=environment, encoding="utf-8")

    with ThreadPoolExecutor(parallel) as pool:
        if set(pool.map(run, items)) != {"ok\n"}:
            raise harness.BenchmarkError("srun did not run every item")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=harness.existing_binary, help="the server to measure")
    parser.add_argument("--items", type=harness.positive_integer, default=200)
    parser.add_argument("--parallel", type=harness.positive_integer, default=8)
    options = parser.parse_args()

    items = [f"item-{index}" for index in range(options.items)]
    start = time.perf_counter()
    through_server(options.binary, items, options.parallel)
    middle = time.perf_counter()
    through_srun(items, options.parallel)
    end = time.perf_counter()

    timings = {"parallel-subagents": [middle - start], "one srun per item": [end - middle]}
    title = f"{len(items):,} short items on Slurm, {options.parallel} at a time, one run"
    harness.report(title, timings, "parallel-subagents")


if __name__ == "__main__":
    main()
