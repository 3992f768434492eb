#!/usr/bin/env python3
"""Compare the built-in agent with the agent CLIs, then hold many copies of it at once.

Usage: .ci/install-agents, then .ci/isolated python3 benches/agents.py

Every preset runs the same one-turn items against one mock model, in turns. CPU time is
that of the server's whole process tree. An item's memory is the sum of the resident peaks
of its agent's processes, read at each model request and five times a second.
Exits 1 if a target is missed. Linux only.
"""

from __future__ import annotations

import os
import resource
import statistics
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import harness
import processes

sys.path.append(str(Path(__file__).parent.parent / "tests/real"))

from support import isolation
from support.model import MockModel
from support.scratch import PRESETS, Scratch
from support.wires import Request

BUILTIN = "builtin"
MIN_CPU_RATIO = 20
MIN_MEMORY_RATIO = 10
MAX_REQUEST_BYTES = 4000
MAX_CROWD_MEGABYTES = 3000
SAMPLE_SECONDS = 0.2


@dataclass
class Cost:
    cpu_seconds: float = 0
    megabytes: list[float] = field(default_factory=list)
    request_bytes: int = 0


class Peaks:
    """The most memory seen for each agent."""

    def __init__(self, server: int) -> None:
        self._server = server
        self._lock = threading.Lock()
        self._by_agent: dict[int, float] = defaultdict(float)

    def sample(self) -> None:
        with self._lock:
            tree = processes.Tree()
            for worker in tree.children[self._server]:
                if pids := list(tree.below(worker)):
                    seen = processes.total_megabytes(pids, "VmHWM")
                    self._by_agent[min(pids)] = max(self._by_agent[min(pids)], seen)

    def answer(self, _: Request) -> str:
        self.sample()
        return "Two kilos."

    def sample_until(self, done: threading.Event) -> None:
        while not done.wait(SAMPLE_SECONDS):
            self.sample()

    def largest(self, count: int) -> list[float]:
        """Any others are of what an agent left behind."""
        return sorted(self._by_agent.values())[-count:]


def prepare(binary: Path, preset: str, model: MockModel, parallel: int) -> Scratch:
    scratch = Scratch(Path(tempfile.mkdtemp(dir=os.environ["PARALLEL_TEST_SCRATCH"])), binary)
    scratch.configure("limits", max_parallel=parallel, attempts=1)
    if preset == BUILTIN:
        key = {"OPENAI_API_KEY": {"env": "TEST_MODEL_KEY"}}
        scratch.configure(
            "agents.sub", preset=preset, model="mock", base_url=model.url, credentials=key
        )
    else:
        scratch.add_agent(preset, model)
    return scratch


def run_items(client: harness.Client, numbers: range) -> None:
    reply = client.call({"task": "Weigh {{item}}.", "items": [f"parcel-{n}" for n in numbers]})
    if reply["completed"] != len(numbers):
        raise harness.BenchmarkError(f"not every item completed: {reply}")


def cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(scratch: Scratch, model: MockModel, numbers: range, cost: Cost) -> None:
    model.requests.clear()
    before, done = cpu_of_ended_children(), threading.Event()
    with serve(scratch) as client:
        peaks = Peaks(client.server_pid)
        model.behaviour = peaks.answer
        sampler = threading.Thread(target=peaks.sample_until, args=(done,), daemon=True)
        sampler.start()
        run_items(client, numbers)
        done.set()
        sampler.join()
    cost.cpu_seconds += cpu_of_ended_children() - before
    cost.megabytes += peaks.largest(len(numbers))
    cost.request_bytes = model.requests[0].size


def serve(scratch: Scratch) -> AbstractContextManager[harness.Client]:
    environment = scratch.base_env | scratch.server_env | {"PARALLEL_WAIT": "3600"}
    return harness.connect([scratch.binary.resolve()], scratch.project, environment)


def compare(
    binary: Path, model: MockModel, clis: list[str], items: int, rounds: int, parallel: int
) -> bool:
    scratches = {name: prepare(binary, name, model, parallel) for name in [BUILTIN, *clis]}
    for scratch in scratches.values():
        # Not counted: a CLI's first start in a home does work that later ones do not.
        measure(scratch, model, range(1), Cost())
    costs = {name: Cost() for name in scratches}
    for first in range(min(rounds, items)):
        for name, scratch in scratches.items():
            measure(scratch, model, range(first, items, rounds), costs[name])

    cpu = {name: cost.cpu_seconds / items for name, cost in costs.items()}
    memory = {name: statistics.median(cost.megabytes) for name, cost in costs.items()}
    print(f"{items} one-turn items, {parallel} at a time\n{harness.machine()}\n")
    print(f"{'':9}  {'mean CPU':>10}  {'median peak':>11}  {'first request':>13}")
    for name, cost in costs.items():
        print(f"{name:9}  {cpu[name]:8.4f} s  {memory[name]:8.1f} MB  {cost.request_bytes:11,} B")
    cpu_ratio, memory_ratio = (min(of[cli] for cli in clis) / of[BUILTIN] for of in (cpu, memory))
    size = costs[BUILTIN].request_bytes
    print(f"\nCPU: 1/{cpu_ratio:.1f} of the lightest CLI's (target: 1/{MIN_CPU_RATIO})")
    print(f"Memory: 1/{memory_ratio:.1f} of the lightest CLI's (target: 1/{MIN_MEMORY_RATIO})")
    print(f"First request: {size:,} bytes (target: under {MAX_REQUEST_BYTES:,})")
    is_light = cpu_ratio >= MIN_CPU_RATIO and memory_ratio >= MIN_MEMORY_RATIO
    return is_light and size < MAX_REQUEST_BYTES


def crowd(binary: Path, model: MockModel, count: int) -> bool:
    """No agent is answered until all have asked, which is when memory is read."""
    total, size = 0.0, 0

    def weigh() -> None:
        nonlocal total, size
        pids = [client.server_pid, *processes.Tree().below(client.server_pid)]
        total, size = processes.total_megabytes(pids, "Pss"), len(pids)

    together = threading.Barrier(count, action=weigh, timeout=300)

    def answer(_: Request) -> str:
        together.wait()
        return "Two kilos."

    model.behaviour = answer
    with serve(prepare(binary, BUILTIN, model, count)) as client:
        run_items(client, range(count))
    print(f"{count} at once: {total:,.0f} MB proportional, in {size} processes", end=" ")
    print(f"(target: under {MAX_CROWD_MEGABYTES:,} MB)")
    return 0 < total < MAX_CROWD_MEGABYTES


def main() -> int:
    parser = harness.argument_parser(__doc__)
    # Here they are the turns that the items are shared among.
    parser.set_defaults(repetitions=4)
    parser.add_argument("--items", type=harness.positive_integer, default=40)
    parser.add_argument("--parallel", type=harness.positive_integer, default=2)
    parser.add_argument("--crowd", type=harness.positive_integer, default=200)
    parser.add_argument("--clis", nargs="+", choices=PRESETS, default=list(PRESETS))
    options = parser.parse_args()
    if not isolation.is_in_force():
        parser.error("run it as: .ci/isolated python3 benches/agents.py")
    isolation.bring_loopback_up()

    binary = options.binary.resolve()
    with MockModel() as model:
        fits = crowd(binary, model, options.crowd)
        is_light = compare(
            binary, model, options.clis, options.items, options.repetitions, options.parallel
        )
    return 0 if fits and is_light else 1


if __name__ == "__main__":
    sys.exit(main())
