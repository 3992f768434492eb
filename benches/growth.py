#!/usr/bin/env python3
"""Check that every action and item source costs CPU and memory in proportion to its items.

Each case runs on a fresh server at a usual size and at ten times that. "Own CPU" is that of the
server, the command or a detached run's owner, so that the cost of launches cannot hide a square.
"All CPU" adds the workers, git and the stand-in subagents. "Memory" is the peak of the largest
process. Exits 1 if any of them grows over 12 times. Linux only.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import harness
from harness import BenchmarkError, Json

GROWTH = 10
MAX_RATIO = 12
# A case is repeated only until it has taken this long, since noise matters most in short ones.
REPEAT_SECONDS = 1.5
PR_SET_CHILD_SUBREAPER = 36

CONFIG = """
[limits]
max_parallel = 4
max_items = 100000

[agents.no_op]
command = ["/bin/echo", '{"findings": [{"line": 1}, {"line": 2}]}']

[agents.editor]
command = ["/bin/sh", "-c", 'echo "$PARALLEL_ATTEMPT" >>"file-$PARALLEL_ITEM_INDEX"; echo done']

[agents.reviewer]
command = ["/bin/cat", "findings.json"]

[agents.sleeper]
command = ["/bin/sh", "-c", ": >arrived; exec sleep 3600"]
writable = ["."]
"""


class Sample(NamedTuple):
    own_seconds: float
    all_seconds: float
    megabytes: float


@dataclass
class Bench:
    """A project and its records, for a job of `count` items."""

    binary: Path
    project: Path
    environment: dict[str, str]
    count: int

    def _command(self, *arguments: str) -> list[str | Path]:
        # A process inherits the peak memory of its parent, and setsid's is far below Python's.
        return ["setsid", "--fork", self.binary, *arguments]

    def serve(self) -> AbstractContextManager[harness.Client]:
        return harness.connect(self._command(), self.project, self.environment)

    def call(self, arguments: Json) -> Json:
        with self.serve() as client:
            return client.call(arguments)

    def cli(self, *arguments: str) -> None:
        subprocess.run(
            self._command(*arguments),
            cwd=self.project,
            env=self.environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def git(self, *arguments: str) -> None:
        settings = ["user.name=benchmark", "user.email=benchmark@example.invalid", "gc.auto=0"]
        flags = [word for setting in settings for word in ("-c", setting)]
        command = ["git", *flags, *arguments]
        subprocess.run(command, cwd=self.project, env=self.environment, check=True)

    def write(self, name: str, lines: Iterable[str]) -> None:
        with (self.project / name).open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)


Step = Callable[[Bench], None]


class Case(NamedTuple):
    """`start` is the usual size for an empty project, or the case whose records it goes on from."""

    start: int | str
    measured: Step
    prepare: Step | None = None


def expect(reply: Json, **counts: int) -> None:
    if any(reply.get(name) != count for name, count in counts.items()):
        raise BenchmarkError(f"expected {counts}: {reply}")


def item_names(bench: Bench) -> list[str]:
    return [f"item-{index}" for index in range(bench.count)]


def write_files(bench: Bench) -> None:
    for name in item_names(bench):
        bench.write(f"{name}.txt", [name])


def write_changed_files(bench: Bench) -> None:
    write_files(bench)
    bench.git("init", "-q", "-b", "main")
    bench.git("add", "-A")
    bench.git("commit", "-q", "-m", "First")
    for name in item_names(bench):
        bench.write(f"{name}.txt", [name, "changed"])


def write_csv(bench: Bench) -> None:
    bench.write("items.csv", ["id,text", *(f"{name},Some text" for name in item_names(bench))])


def write_wide_csv(bench: Bench) -> None:
    header = ",".join(["id", *(f"column_{number}" for number in range(599))])
    bench.write("items.csv", [header, *(name + ",x" * 599 for name in item_names(bench))])


def write_json_lines(bench: Bench) -> None:
    rows = ({"id": name, "text": "Some text"} for name in item_names(bench))
    bench.write("items.jsonl", map(json.dumps, rows))


def write_sparse_json_lines(bench: Bench) -> None:
    """Each line has one key, and the number of distinct keys grows with the file."""
    rows = ({f"key_{index // 20}": 1} for index in range(bench.count))
    bench.write("items.jsonl", map(json.dumps, rows))


def write_findings(bench: Bench) -> None:
    """A checker's output, with 100 findings in each file."""
    files = [f"file-{index}.py" for index in range(bench.count // 100)]
    for name in files:
        bench.write(name, ["pass"])
    places = (f"{name}:{line}" for name in files for line in range(100))
    bench.write(
        "output", (f"{place}: error: name {at} is unknown" for at, place in enumerate(places))
    )


def review_large_items(bench: Bench) -> None:
    """Two items, whose size grows with the number of their findings."""
    findings = [{"line": line} for line in range(bench.count)]
    bench.write("findings.json", [json.dumps({"findings": findings})])
    items = [{"id": name, "text": "word " * 20 * bench.count} for name in "ab"]
    call = {"task": "Review {{id}}", "items": items, "agent": "reviewer"}
    expect(bench.call(call), completed=2)


def pilot(task: str, total: Callable[[int], int] = lambda count: count, **source: str) -> Step:
    """Reads the whole source, and launches one item."""

    def step(bench: Bench) -> None:
        reply = bench.call({"task": task, "only": [0], "agent": "no_op", **source})
        expect(reply, total=total(bench.count), completed=1)

    return step


def inline_pilot(bench: Bench) -> None:
    reply = bench.call({"items": item_names(bench), "only": [0], "agent": "no_op"})
    expect(reply, total=bench.count, completed=1)


def act(action: str, **more: str) -> Step:
    """An action after which every item has completed."""

    def step(bench: Bench) -> None:
        expect(bench.call({"run_id": "last", "action": action, **more}), completed=bench.count)

    return step


def retry_by_name(bench: Bench) -> None:
    only = list(range(1, bench.count))
    reply = bench.call({"run_id": "last", "action": "retry", "only": only, "task": "Read {{item}}"})
    expect(reply, completed=bench.count)


def retry_with_own_schema(bench: Bench) -> None:
    """Sends a schema that grows with the items, for each of them by name, and cancels the run."""
    schema = json.dumps({"enum": list(range(bench.count))}, separators=(",", ":"))
    only = list(range(1, bench.count))
    arguments = {"action": "retry", "only": only, "agent": "sleeper", "result_schema": schema}
    with bench.serve() as client:
        client.begin_call(harness.TOOL, {"run_id": "last", **arguments})
        harness.wait_until("a launch", (bench.project / "arrived").exists)
        expect(client.call({"run_id": "last", "action": "cancel"}), completed=1)


def refresh(bench: Bench) -> None:
    expect(bench.call({"run_id": "last", "action": "refresh"}), reused=bench.count)


def combine(bench: Bench) -> None:
    reply = bench.call({"run_id": "last", "combine": "Sum up.", "agent": "no_op"})
    expect(reply["summary"], covers=bench.count)
    if reply["summary"]["status"] != "completed":
        raise BenchmarkError(f"no summary was made: {reply}")


def export(bench: Bench) -> None:
    bench.call({"run_id": "last", "output_file": "out.csv"})
    if len((bench.project / "out.csv").read_bytes().splitlines()) != bench.count + 1:
        raise BenchmarkError("the export does not have a row for each item")


def detach(bench: Bench) -> None:
    with bench.serve() as client:
        if not client.call({"run_id": "last", "action": "detach"}).get("detached"):
            raise BenchmarkError("the run was not detached")
        expect(client.call({"run_id": "last"}), completed=bench.count)


def cancel_by_name(bench: Bench) -> None:
    """Cancels every other item of a live run."""
    only = list(range(1, bench.count, 2))
    with bench.serve() as client:
        client.begin_call(harness.TOOL, {"run_id": "last", "action": "retry", "agent": "sleeper"})
        harness.wait_until("a launch", (bench.project / "arrived").exists)
        reply = client.call({"run_id": "last", "action": "cancel", "only": only})
        expect(reply, cancelled=len(only))


def hold_edits(bench: Bench) -> None:
    call = {"items": item_names(bench), "agent": "editor", "edit": True, "hold": True}
    expect(bench.call(call), completed=bench.count)


def review(action: str, edits: str, turns: int) -> Step:
    """An action after which the project has the edits of that many turns of every item."""

    def step(bench: Bench) -> None:
        reply = bench.call({"run_id": "last", "action": action})
        lines = sum(len(path.read_bytes().splitlines()) for path in bench.project.glob("file-*"))
        if reply["items"][0]["edits"] != edits or lines != bench.count * turns:
            raise BenchmarkError(f"{action} left {lines} lines in the project: {reply}")

    return step


def report(bench: Bench) -> None:
    bench.cli("report", "last")


def twice(count: int) -> int:
    return 2 * count


CASES = {
    "inline": Case(10_000, inline_pilot),
    "glob": Case(2_000, pilot("Read {{item}}", items_glob="*.txt"), write_files),
    "changed": Case(300, pilot("Review {{diff}}", items_glob="changed:main"), write_changed_files),
    "csv": Case(10_000, pilot("Label {{id}}", items_file="items.csv"), write_csv),
    "wide-csv": Case(1_000, pilot("Label {{id}}", items_file="items.csv"), write_wide_csv),
    "jsonl": Case(10_000, pilot("Label {{id}}", items_file="items.jsonl"), write_json_lines),
    "sparse-jsonl": Case(
        2_000, pilot("Label {{item}}", items_file="items.jsonl"), write_sparse_json_lines
    ),
    "findings": Case(
        10_000, pilot("Fix", lambda count: count // 100, items_command="cat output"), write_findings
    ),
    "run": Case("retry", pilot("Check {{answer}}", items_file="run:last")),
    "run-field": Case("retry", pilot("Fix {{line}}", twice, items_file="run:last/findings")),
    "run-field-of-large-items": Case(
        100, pilot("Fix {{line}}", twice, items_file="run:last/findings"), review_large_items
    ),
    "pilot": Case(1_000, inline_pilot),
    "retry": Case("pilot", act("retry")),
    "retry-only": Case("pilot", retry_by_name),
    "retry-own-schema": Case("pilot", retry_with_own_schema),
    "detach": Case("pilot", detach),
    "cancel-only": Case("inline", cancel_by_name),
    "wait": Case("retry", act("wait")),
    "show": Case("retry", lambda bench: bench.cli("show", "last", "--json")),
    "report": Case("retry", report),
    "export": Case("retry", export),
    "combine": Case("retry", combine),
    "refresh": Case("retry", refresh),
    "continue": Case("retry", act("continue", task="Again, {{item}}")),
    "refresh-after-continue": Case("continue", refresh),
    "hold": Case(80, hold_edits),
    "discard": Case("hold", review("discard", "discarded", turns=0)),
    "apply": Case("hold", review("apply", "applied", turns=1)),
    "undo": Case("apply", review("undo", "undone", turns=0)),
    "apply-turns": Case("apply", review("apply", "applied", turns=2), act("continue", task="More")),
    "undo-turns": Case("apply-turns", review("undo", "undone", turns=0)),
    "combine-after-undo": Case("undo-turns", combine),
    "report-after-undo": Case("undo-turns", report),
    "apply-after-undo": Case("undo-turns", review("apply", "applied", turns=2)),
}


def adopt_orphans() -> None:
    """Makes this process the one that waits for a detached run's owner, and so learns its cost."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise BenchmarkError("this process cannot be a subreaper")


def reap() -> Sample:
    """Waits for every process that a step left, and adds up what they cost."""
    total = Sample(0, 0, 0)
    while True:
        try:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        except ChildProcessError:
            return total
        assert ended is not None
        # This is the id that clock_getcpuclockid(3) gives, which Python does not wrap.
        own_seconds = time.clock_gettime(~ended.si_pid << 3 | 2)
        _, status, usage = os.wait4(ended.si_pid, 0)
        if os.waitstatus_to_exitcode(status) > 0:
            raise BenchmarkError(f"a process exited with {os.waitstatus_to_exitcode(status)}")
        total = Sample(
            total.own_seconds + own_seconds,
            total.all_seconds + usage.ru_utime + usage.ru_stime,
            max(total.megabytes, usage.ru_maxrss * 1024 / 1e6),
        )


class Runner:
    """Runs cases at one size, and keeps what each one leaves for those that go on from it."""

    def __init__(self, stack: ExitStack, binary: Path, scale: float, repetitions: int) -> None:
        project, environment = stack.enter_context(harness.fresh_home(CONFIG))
        self._bench = Bench(binary.resolve(), project, environment, count=0)
        self._folders = [project, Path(environment["PARALLEL_STATE_DIR"])]
        self._saved = project.parent / "saved"
        self._scale = scale
        self._repetitions = repetitions
        self._samples: dict[str, Sample] = {}
        self._folders[1].mkdir(mode=0o700)
        self._save("empty")

    def count(self, name: str) -> int:
        start = CASES[name].start
        return self.count(start) if isinstance(start, str) else round(start * self._scale)

    def sample(self, name: str) -> Sample:
        """The least of each figure over the repetitions."""
        if name not in self._samples:
            self._samples[name] = Sample(*map(min, zip(*self._repeat(name), strict=True)))
            self._save(name)
        return self._samples[name]

    def _repeat(self, name: str) -> Iterator[Sample]:
        case = CASES[name]
        state = "empty"
        if isinstance(case.start, str):
            self.sample(case.start)
            state = case.start
        self._bench.count = self.count(name)
        if case.prepare:
            self._restore(state)
            case.prepare(self._bench)
            reap()
            state = f"before-{name}"
            self._save(state)
        deadline = time.monotonic() + REPEAT_SECONDS
        for _ in range(self._repetitions):
            self._restore(state)
            case.measured(self._bench)
            yield reap()
            if time.monotonic() > deadline:
                return

    def _save(self, state: str) -> None:
        (self._saved / state).mkdir(parents=True)
        for folder in self._folders:
            folder.rename(self._saved / state / folder.name)

    def _restore(self, state: str) -> None:
        """Records name their project by its path, so every state comes back to the same place."""
        for folder in self._folders:
            if folder.exists():
                shutil.rmtree(folder)
            shutil.copytree(self._saved / state / folder.name, folder, symlinks=True)


def main() -> int:
    parser = harness.argument_parser(__doc__)
    parser.set_defaults(repetitions=3)
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=CASES, metavar="CASE", help="of: %(choices)s"
    )
    parser.add_argument(
        "--percent",
        type=harness.positive_integer,
        default=100,
        help="shrink every size to this share, for a quick try",
    )
    options = parser.parse_args()
    adopt_orphans()

    width = max(map(len, options.cases))
    headings = "".join(f"{title:>27}" for title in ("own CPU, s", "all CPU, s", "memory, MB"))
    print(f"Each figure at the usual size and at {GROWTH} times that\n{harness.machine()}\n")
    print(f"{'':{width}}  {'items':>6}{headings}")
    missed = []
    with ExitStack() as stack:
        usual, large = (
            Runner(stack, options.binary, factor * options.percent / 100, options.repetitions)
            for factor in (1, GROWTH)
        )
        for name in options.cases:
            pairs = list(zip(usual.sample(name), large.sample(name), strict=True))
            cells = "".join(f"{a:11.3f}{b:9.3f}{b / a:6.1f}x" for a, b in pairs)
            print(f"{name:{width}}  {usual.count(name):6,}{cells}", flush=True)
            if any(b > a * MAX_RATIO for a, b in pairs):
                missed.append(name)
    print(f"\nOver {MAX_RATIO}x: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
