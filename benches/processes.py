"""What /proc says of a live process."""

from __future__ import annotations

from pathlib import Path

import harness


def _figure(path: Path, name: str) -> int:
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith(f"{name}:"):
            return int(line.split()[1])
    raise harness.BenchmarkError(f"{path} has no {name}: the process has ended")


def megabytes(pid: int, name: str) -> float:
    """`VmRSS` is resident now, `VmHWM` the most that ever was, and `Pss` this process's share."""
    file = "smaps_rollup" if name == "Pss" else "status"
    return _figure(Path(f"/proc/{pid}/{file}"), name) * 1024 / 1e6


def wake_ups(pid: int) -> int:
    """How often any of its threads has gone to sleep, and so had been awake."""
    threads = Path(f"/proc/{pid}/task").glob("*/status")
    return sum(_figure(thread, "voluntary_ctxt_switches") for thread in threads)


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listed in lists for child in listed.read_text().split()]
