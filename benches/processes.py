"""What /proc says of processes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import harness


def _read(pid: int, file: str) -> str:
    """Empty if the process has ended."""
    try:
        return Path(f"/proc/{pid}/{file}").read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _figure(pid: int, file: str, name: str) -> int:
    lines = _read(pid, file).splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{name}:")), 0)


def total_megabytes(pids: Iterable[int], name: str) -> float:
    """`VmRSS` is resident now, `VmHWM` the most that ever was, and `Pss` a process's share."""
    file = "smaps_rollup" if name == "Pss" else "status"
    return sum(_figure(pid, file, name) for pid in pids) * 1024 / 1e6


def megabytes(pid: int, name: str) -> float:
    """The same for one process, which has to be alive."""
    if total := total_megabytes([pid], name):
        return total
    raise harness.BenchmarkError("a process ended before its memory was read")


def wake_ups(pid: int) -> int:
    """How often any of its threads has gone to sleep, and so had been awake."""
    threads = os.listdir(f"/proc/{pid}/task")
    return sum(_figure(pid, f"task/{tid}/status", "voluntary_ctxt_switches") for tid in threads)


class Tree:
    """The process tree at one moment."""

    def __init__(self) -> None:
        self.children: dict[int, list[int]] = defaultdict(list)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            self.children[_figure(pid, "status", "PPid")].append(pid)

    def below(self, parent: int) -> Iterator[int]:
        for child in self.children[parent]:
            # Between fork and exec, a child shows its parent's memory as its own.
            if _read(child, "cmdline") != _read(parent, "cmdline"):
                yield child
            yield from self.below(child)
