#!/usr/bin/env python3
"""Measure the product through MCP, with its records on, beside its peers, against its targets.

The peers are xargs (the floor: it only starts processes), GNU parallel with a job log, and
codex-mcp-swarm with a fake codex. Missing ones are installed into the user's cache folder.
Exits 1 if a target is missed. Linux only.
"""

from __future__ import annotations

import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import contenders
import footprint
import harness
from contenders import SWARM

PRODUCT = "parallel-subagents"
NO_OP = Path("/bin/echo")
PARALLEL = 8
STARTS = 41
STORED_RUNS = 10_000
HOME_ENTRIES = 500
SECRET_FILES = [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gh/hosts.yml"]

# The length is the last argument, or for "-" the prompt.
SLEEPER = """#!/bin/sh
for seconds; do :; done
[ "$seconds" != - ] || read -r seconds
sleep "$seconds" && echo "$@"
"""


class Result(NamedTuple):
    measure: str
    value: float
    target: float


@dataclass
class Bench:
    binary: Path
    swarm: Path
    gnu_parallel: Path
    repetitions: int
    earlier: Path | None

    def no_op(self) -> Iterator[Result]:
        title = f"1,000 no-op items, {PARALLEL} at a time"
        items = [f"item-{index}" for index in range(1000)]
        yield Result(
            f"{title}: times xargs", self._race(title, NO_OP, items, self.repetitions), 1.25
        )

    def full_home(self) -> Iterator[Result]:
        """Each neighbour of a hidden path costs the kernel one more rule."""
        title = f"1,000 no-op items, {HOME_ENTRIES} entries in the home folder"
        items = [f"item-{index}" for index in range(1000)]
        with harness.fresh_home(contenders.config_for(NO_OP, PARALLEL)) as home:
            _fill_home(Path(home[1]["HOME"]))

            def through_product() -> None:
                with harness.connect([self.binary], *home) as client:
                    harness.expect_completed(client.call({"items": items}), len(items))

            racers: dict[str, Callable[[], None]] = {
                "xargs": partial(contenders.through_xargs, NO_OP, items, PARALLEL),
                PRODUCT: through_product,
            }
            ratio = _compare(title, harness.time_interleaved(racers, self.repetitions))
        yield Result(f"{title}: times xargs", ratio, 1.25)

    def against_earlier(self) -> Iterator[Result]:
        if self.earlier is None:
            return
        items = [f"item-{index}" for index in range(1000)]
        builds = {"earlier build": self.earlier, PRODUCT: self.binary}
        racers: dict[str, Callable[[], None]] = {
            name: partial(contenders.through_product, binary, NO_OP, items, PARALLEL)
            for name, binary in builds.items()
        }
        title = f"1,000 no-op items, {PARALLEL} at a time"
        ratio = _compare(title, harness.time_interleaved(racers, self.repetitions))
        yield Result(f"{title}: times the earlier build", ratio, 1.05)

    def uneven(self) -> Iterator[Result]:
        title = f"64 items of 0.1 to 2 s, {PARALLEL} at a time"
        lengths = random.Random(1)
        items = [f"{lengths.uniform(0.1, 2):.2f}" for _ in range(64)]
        with tempfile.TemporaryDirectory() as folder:
            sleeper = Path(folder) / "sleeper"
            sleeper.write_text(SLEEPER, encoding="utf-8")
            sleeper.chmod(0o755)
            ratio = self._race(title, sleeper, items, min(self.repetitions, 3))
        yield Result(f"{title}: times xargs", ratio, 1.02)

    def start(self) -> Iterator[Result]:
        with (
            harness.fresh_home(contenders.config_for(NO_OP, PARALLEL)) as own,
            contenders.swarm_home(NO_OP) as peers,
        ):
            servers = {SWARM: ([self.swarm], *peers), PRODUCT: ([self.binary], *own)}
            ratio = _compare("Start to the tools/list reply", _time_starts(servers))
        yield Result(f"Start to the tools/list reply: times {SWARM}", ratio, 0.1)

    def idle(self) -> Iterator[Result]:
        with contenders.swarm_home(NO_OP) as peers, harness.connect([self.swarm], *peers) as client:
            client.list_tools()
            print(f"Idle, {SWARM}: {footprint.at_rest(client, 1)}\n")
        with harness.serve(self.binary, contenders.config_for(NO_OP, PARALLEL)) as client:
            client.list_tools()
            fresh = footprint.at_rest(client, 1)
            harness.expect_completed(client.call({"items": ["a", "b"]}), 2)
            used = footprint.at_rest(client, footprint.SETTLE_SECONDS)
        yield Result("Idle after start: private MB (RssAnon)", fresh.private_megabytes, 3)
        yield Result("Idle after a call: private MB (RssAnon)", used.private_megabytes, 3)
        yield Result("Idle: wake-ups", fresh.wake_ups + used.wake_ups, 0)

    def flood(self) -> Iterator[Result]:
        server, worker = footprint.under_flood(self.binary, 200)
        yield Result("A child that prints 200 MB: server's peak MB", server, 32)
        yield Result("A child that prints 200 MB: worker's peak MB", worker, 32)

    def crowd(self) -> Iterator[Result]:
        share = footprint.in_a_crowd(self.binary, 500, 1024)
        yield Result("500 at once, 1,024 open files: proportional MB a worker", share, 2)

    def stored(self) -> Iterator[Result]:
        config = contenders.config_for(NO_OP, PARALLEL)
        with harness.fresh_home(config) as empty, harness.fresh_home(config) as full:
            self._command("run", "item", home=full)
            _multiply_records(Path(full[1]["PARALLEL_STATE_DIR"]))
            homes = {"no runs": empty, f"{STORED_RUNS:,} runs": full}
            starts = _time_starts({name: ([self.binary], *home) for name, home in homes.items()})
            listings = harness.time_interleaved(
                {name: partial(self._command, "runs", home=home) for name, home in homes.items()},
                STARTS,
            )
        for what, timings, target in (("Start", starts, 1.2), ("`runs`", listings, 10)):
            title = f"{what} with {STORED_RUNS:,} stored runs"
            yield Result(f"{title}: times that with none", _compare(title, timings), target)

    def _command(self, *arguments: str, home: tuple[Path, dict[str, str]]) -> None:
        subprocess.check_output([self.binary, *arguments], cwd=home[0], env=home[1])

    def _race(self, title: str, program: Path, items: list[str], repetitions: int) -> float:
        work = (program, items, PARALLEL)
        racers = {
            "xargs": partial(contenders.through_xargs, *work),
            "GNU parallel": partial(contenders.through_gnu_parallel, self.gnu_parallel, *work),
            SWARM: partial(contenders.through_swarm, self.swarm, *work),
            PRODUCT: partial(contenders.through_product, self.binary, *work),
        }
        return _compare(title, harness.time_interleaved(racers, repetitions))


def _compare(title: str, timings: Mapping[str, list[float]]) -> float:
    """Prints the table, and returns the last contender's ratio to the first."""
    first, *_, last = timings
    harness.report(title, timings, first)
    print(flush=True)
    return statistics.median(timings[last]) / statistics.median(timings[first])


def _time_starts(
    servers: Mapping[str, tuple[Sequence[Path], Path, dict[str, str]]],
) -> dict[str, list[float]]:
    """The exit is not timed, and neither is the first round."""
    timings: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(STARTS + 1):
        for name, server in servers.items():
            start = time.perf_counter()
            with harness.connect(*server) as client:
                client.list_tools()
                timings[name].append(time.perf_counter() - start)
    return {name: seconds[1:] for name, seconds in timings.items()}


def _fill_home(home: Path) -> None:
    for name in SECRET_FILES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("made-up-secret\n", encoding="utf-8")
    for index in range(HOME_ENTRIES // 2):
        (home / f"folder-{index}").mkdir()
        (home / f"file-{index}").touch()


def _multiply_records(state: Path) -> None:
    [run] = (state / "runs").iterdir()
    for copy in range(STORED_RUNS - 1):
        shutil.copytree(run, run.with_name(f"{run.name[:-10]}{copy:010x}"))
    log = state / "calls.jsonl"
    log.write_bytes(log.read_bytes() * STORED_RUNS)


def main() -> int:
    parts = ["no_op", "full_home", "uneven", "start", "idle", "flood", "crowd", "stored"]
    parts.append("against_earlier")
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="one part; repeatable")
    parser.add_argument("--earlier", type=harness.existing_binary, help="a release build to race")
    options = parser.parse_args()
    peers = contenders.install_swarm(), contenders.install_gnu_parallel()
    earlier = options.earlier and options.earlier.resolve()
    bench = Bench(options.binary.resolve(), *peers, options.repetitions, earlier)
    results = [result for part in options.only or parts for result in getattr(bench, part)()]
    for measure, value, target in results:
        verdict = "met" if value <= target else "MISSED"
        print(f"{measure:64} {value:8.3f}  at most {target:<5} {verdict}")
    return 0 if all(result.value <= result.target for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
