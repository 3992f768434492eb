#!/usr/bin/env python3
"""Measure what an editing item costs in a large repository, beside a git worktree.

Each item edits one file, which is merged. The cost of an item after a slot's first is the
time of a long run, less that of a run of one item, over the number of further items.
Exits 1 if the target is missed.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
from pathlib import Path

import harness

MAX_RATIO = 0.5
FILES_PER_FOLDER = 50
LINES_PER_FILE = 60

CONFIG = """
    [limits]
    max_parallel = 1

    [agents.append]
    command = ["/bin/sh", "-c", 'echo edited >>"$(grep -o "src/[0-9/]*.txt")" && echo ok']
"""


def git(project: Path, *arguments: str) -> None:
    settings = ["user.name=Benchmark", "user.email=benchmark@example.invalid", "gc.auto=0"]
    subprocess.run(
        ["git", *(part for setting in settings for part in ("-c", setting)), *arguments],
        cwd=project,
        env=harness.bare_environment(),
        check=True,
    )


def make_repository(project: Path, count: int) -> list[str]:
    """Commit this many different files, and return their paths."""
    names = [f"src/{index // FILES_PER_FOLDER}/{index}.txt" for index in range(count)]
    for name in names:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(f"This is line {line} of {name}.\n" for line in range(LINES_PER_FILE))
        (project / name).write_text(text, encoding="utf-8")
    git(project, "init", "--quiet", "--initial-branch=main")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message=Start")
    git(project, "gc", "--quiet")
    return names


def through_server(client: harness.Client, names: list[str]) -> None:
    paths = [client.project / name for name in names]
    expected = [path.read_bytes() + b"edited\n" for path in paths]
    reply = client.call({"items": names, "edit": True})
    if reply["completed"] != len(names) or [path.read_bytes() for path in paths] != expected:
        raise harness.BenchmarkError(f"not every edit was merged: {reply}")


def through_worktree(project: Path) -> None:
    worktree = str(project.parent / "worktree")
    git(project, "worktree", "add", "--quiet", "--detach", worktree)
    git(project, "worktree", "remove", worktree)


def main() -> int:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--files", type=harness.positive_integer, default=5000)
    parser.add_argument(
        "--items",
        type=harness.positive_integer,
        default=20,
        help="how many items follow the first",
    )
    options = parser.parse_args()
    further: int = options.items
    if further >= options.files:
        parser.error("--files must be more than --items")

    baseline, short, long = "git worktree add, remove", "run of 1 item", f"run of {further + 1}"
    with harness.serve(options.binary, CONFIG) as client:
        names = make_repository(client.project, options.files)
        spread = names[:: len(names) // (further + 1)][: further + 1]
        contenders = {
            baseline: lambda: through_worktree(client.project),
            short: lambda: through_server(client, spread[:1]),
            long: lambda: through_server(client, spread),
        }
        timings = harness.time_interleaved(contenders, options.repetitions)

    pairs = zip(timings[short], timings[long], strict=True)
    each = timings["each further item"] = [(many - one) / further for one, many in pairs]
    ratio = statistics.median(each) / statistics.median(timings[baseline])
    title = f"Editing items on one slot, {options.files:,} files"
    harness.report(f"{title}, {options.repetitions} repetitions", timings, baseline)
    print(f"\nA further item over a worktree: {ratio:.2f}x (target: at most {MAX_RATIO}x)")
    return 0 if ratio <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
