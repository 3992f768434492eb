"""Shared parts of the benchmarks: an MCP client, interleaved timing and a report."""

from __future__ import annotations

import argparse
import json
import os
import platform
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

TOOL = "run_parallel_subagents"
RELEASE_BINARY = Path(__file__).parent.parent / "target/release/parallel-subagents"

Json = dict[str, Any]


class BenchmarkError(Exception):
    """The work was not done correctly, so its time means nothing."""


class Client:
    """A minimal MCP client."""

    def __init__(
        self, requests: IO[str], responses: IO[str], server_pid: int, project: Path
    ) -> None:
        self.server_pid = server_pid
        self.project = project
        self._requests = requests
        self._responses = responses
        self._last_id = 0

    def initialize(self) -> None:
        params = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "benchmark", "version": "1.0.0"},
        }
        self._request("initialize", params)
        self._send({"method": "notifications/initialized"})

    def list_tools(self) -> Json:
        return self._request("tools/list", {})

    def call(self, arguments: Json) -> Json:
        """Call the tool, asking for progress, and return its structured reply."""
        self.begin_call(TOOL, arguments)
        reply: Json = self.next_result()["structuredContent"]
        return reply

    def begin_call(self, tool: str, arguments: Json) -> None:
        meta = {"progressToken": self._last_id + 1}
        self._begin("tools/call", {"name": tool, "arguments": arguments, "_meta": meta})

    def next_result(self) -> Json:
        """The result of whichever request is answered next."""
        for line in self._responses:
            message = json.loads(line)
            if "error" in message or message.get("result", {}).get("isError"):
                raise BenchmarkError(f"a request was refused: {message}")
            if "result" in message:
                result: Json = message["result"]
                return result
        raise BenchmarkError("the server ended before answering")

    def _send(self, message: Json) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._requests)
        self._requests.flush()

    def _begin(self, method: str, params: Json) -> None:
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params})

    def _request(self, method: str, params: Json) -> Json:
        self._begin(method, params)
        return self.next_result()


def bare_environment() -> dict[str, str]:
    """The environment that every contender starts from."""
    return {"PATH": os.environ.get("PATH", os.defpath)}


@contextmanager
def connect(
    command: Sequence[str | Path], project: Path, environment: Mapping[str, str]
) -> Iterator[Client]:
    """Run any MCP server, until its input is closed."""
    with subprocess.Popen(
        command,
        cwd=project,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as server:
        assert server.stdin is not None and server.stdout is not None
        client = Client(server.stdin, server.stdout, server.pid, project)
        client.initialize()
        yield client


@contextmanager
def fresh_home(config: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """An empty project, and the environment for a server with this config and no records."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        project = home / "project"
        project.mkdir()
        (home / "config.toml").write_text(config, encoding="utf-8")
        own = {
            "HOME": str(home),
            "PARALLEL_CONFIG": str(home / "config.toml"),
            "PARALLEL_STATE_DIR": str(home / "state"),
            "PARALLEL_WAIT": "3600",
        }
        yield project, bare_environment() | own


@contextmanager
def serve(binary: Path, config: str) -> Iterator[Client]:
    """Run a server with this config, and a fresh project, home and state folder."""
    with (
        fresh_home(config) as (project, environment),
        connect([binary.resolve()], project, environment) as client,
    ):
        yield client


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"gave up waiting for {what}")
        time.sleep(0.05)


def expect_completed(reply: Json, count: int) -> None:
    if not reply["launched"] == reply["completed"] == count:
        raise BenchmarkError(f"not every item completed: {reply}")


def time_interleaved(
    contenders: Mapping[str, Callable[[], None]], repetitions: int
) -> dict[str, list[float]]:
    """Time each contender, in seconds, after one run of each that is not counted.

    They take turns, and a different one goes first in each round, so that a change
    in the machine's load falls on all of them alike.
    """
    for contender in contenders.values():
        contender()
    names = list(contenders)
    timings: dict[str, list[float]] = {name: [] for name in names}
    for repetition in range(repetitions):
        first = repetition % len(names)
        for name in names[first:] + names[:first]:
            start = time.perf_counter()
            contenders[name]()
            timings[name].append(time.perf_counter() - start)
    return timings


def machine() -> str:
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"


def report(title: str, timings: Mapping[str, list[float]], baseline: str) -> None:
    """Print each contender's median, its range and its ratio to the baseline."""
    print(title)
    print(f"{machine()}\n")
    width = max(map(len, timings))
    reference = statistics.median(timings[baseline])
    print(f"{'':{width}}  {'median':>9}  {'fastest':>9}  {'slowest':>9}  {'ratio':>6}")
    for name, seconds in timings.items():
        median = statistics.median(seconds)
        cells = "  ".join(f"{s:7.4f} s" for s in (median, min(seconds), max(seconds)))
        print(f"{name:{width}}  {cells}  {median / reference:5.2f}x")


def positive_integer(text: str) -> int:
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def existing_binary(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no {text}; run `cargo build --release`")
    return Path(text)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the arguments that every benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "binary",
        nargs="?",
        type=existing_binary,
        default=str(RELEASE_BINARY),
        help="the server to measure (default: the release build)",
    )
    parser.add_argument("--repetitions", type=positive_integer, default=7)
    return parser
