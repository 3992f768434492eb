"""The server's and the workers' memory, at rest and under load. Linux only."""

from __future__ import annotations

import fcntl
import time
from pathlib import Path
from typing import NamedTuple

import harness
import processes

IDLE_SECONDS = 5
# Longer than the async runtime keeps a spare thread after a call.
SETTLE_SECONDS = 11


class Idle(NamedTuple):
    private_megabytes: float
    wake_ups: int


def at_rest(client: harness.Client, settle_seconds: float) -> Idle:
    """Private memory is `RssAnon`: heap, stacks and written data, but no page of a mapped file."""
    time.sleep(settle_seconds)
    before = processes.wake_ups(client.server_pid)
    time.sleep(IDLE_SECONDS)
    wake_ups = processes.wake_ups(client.server_pid) - before
    return Idle(processes.megabytes(client.server_pid, "RssAnon"), wake_ups)


def _config(script: str, parallel: int) -> str:
    return f"""
        [limits]
        max_parallel = {parallel}

        [agents.script]
        command = ["/bin/sh", "-c", '{script}']
        writable = ["."]
        credentials.KEY = {{ command = ["/bin/echo", "made-up-key-for-the-masker"] }}
    """


def under_flood(binary: Path, megabytes: int) -> tuple[float, float]:
    """The peaks of the server and of its one worker, which then waits in a second item."""
    script = (
        f'if [ "$PARALLEL_ITEM_INDEX" = 0 ]; then yes | head -c {megabytes}000000; '
        "else : >arrived; until [ -e open ]; do sleep 0.05; done; echo ok; fi"
    )
    with harness.serve(binary, _config(script, 1)) as client:
        client.begin_call(harness.TOOL, {"items": ["flood", "wait"]})
        harness.wait_until("the subagents", (client.project / "arrived").exists)
        [worker] = processes.Tree().children[client.server_pid]
        worker_peak = processes.megabytes(worker, "VmHWM")
        (client.project / "open").touch()
        reply = client.next_result()["structuredContent"]
        # The flood is far over the limit for an answer, so its item fails.
        if (reply["completed"], reply["failed"]) != (1, 1):
            raise harness.BenchmarkError(f"unexpected failures: {reply['failures']}")
        return processes.megabytes(client.server_pid, "VmHWM"), worker_peak


def in_a_crowd(binary: Path, count: int, open_files: int) -> float:
    """The mean proportional memory of a worker, while all of them have a subagent."""
    script = ': >"arrived-$PARALLEL_ITEM_INDEX"; flock --shared gate echo ok'
    limited: list[str | Path] = ["prlimit", f"--nofile={open_files}:", binary.resolve()]
    with (
        harness.fresh_home(_config(script, count)) as (project, environment),
        harness.connect(limited, project, environment) as client,
    ):
        with (project / "gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            client.begin_call(harness.TOOL, {"items": [f"item-{n}" for n in range(count)]})
            harness.wait_until(
                "the subagents", lambda: len(list(project.glob("arrived-*"))) == count
            )
            shares = [
                processes.megabytes(pid, "Pss")
                for pid in processes.Tree().children[client.server_pid]
            ]
        harness.expect_completed(client.next_result()["structuredContent"], count)
    if len(shares) != count:
        raise harness.BenchmarkError(f"{len(shares)} workers served {count} subagents")
    return sum(shares) / count
