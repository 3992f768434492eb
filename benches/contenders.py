"""The programs that are compared, each doing the same work and checked to have done it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import harness

SWARM = "codex-mcp-swarm"
SWARM_VERSION = "1.11.1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PEERS = CACHE / "parallel-subagents-test-tools" / "peers"


def install_swarm() -> Path:
    venv = PEERS / f"swarm-{SWARM_VERSION}"
    if not (venv / "bin" / SWARM).exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = [str(venv / "bin/pip"), "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, f"{SWARM}=={SWARM_VERSION}"], check=True)
    return venv / "bin" / SWARM


def install_gnu_parallel() -> Path:
    if found := shutil.which("parallel"):
        return Path(found)
    prefix = PEERS / "gnu-parallel"
    if not (prefix / "bin/parallel").exists():
        if not shutil.which("micromamba"):
            raise harness.BenchmarkError("install GNU parallel, or micromamba to fetch it")
        create = ["micromamba", "create", "--quiet", "--yes", "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", "-p", str(prefix), "parallel"], check=True)
    return prefix / "bin/parallel"


def config_for(program: Path, parallel: int) -> str:
    return f"""
        [limits]
        max_parallel = {parallel}

        [agents.program]
        command = ["{program}", "-"]
    """


def through_product(binary: Path, program: Path, items: list[str], parallel: int) -> None:
    """Covers the server's start, the handshake, the call, its records and its exit."""
    with harness.serve(binary, config_for(program, parallel)) as client:
        harness.expect_completed(client.call({"items": items}), len(items))


def through_xargs(program: Path, items: list[str], parallel: int) -> None:
    _one_line_each(["xargs", f"-P{parallel}", "-n1", program], items, harness.bare_environment())


def through_gnu_parallel(tool: Path, program: Path, items: list[str], parallel: int) -> None:
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PATH": f"{tool.parent}:/usr/bin:/bin", "SHELL": "/bin/sh"}
        command: list[str | Path] = [tool, f"-j{parallel}", "--joblog", f"{home}/log", program]
        _one_line_each(command, items, environment)


def _one_line_each(command: Sequence[str | Path], items: list[str], env: dict[str, str]) -> None:
    printed = subprocess.check_output(command, input="\n".join(items), env=env, encoding="utf-8")
    if len(printed.splitlines()) != len(items):
        raise harness.BenchmarkError(f"{command[0]} did not run every item")


@contextmanager
def swarm_home(program: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder and an environment in which `codex` is `program`."""
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "codex").symlink_to(program)
        own = {
            f"CODEX_SWARM_{name}": f"{home}/{name}" for name in ("LOG", "TASK_DIR", "WORKTREE_DIR")
        }
        yield Path(home), own | {"HOME": home, "PATH": f"{home}:/usr/bin:/bin"}


def through_swarm(server: Path, program: Path, items: list[str], parallel: int) -> None:
    """It has no queue, so the client keeps that many calls open."""
    with (
        swarm_home(program) as (home, environment),
        harness.connect([server], home, environment) as client,
    ):
        for index in range(len(items) + parallel):
            if index >= parallel and "exec" not in (text := str(client.next_result()["content"])):
                raise harness.BenchmarkError(f"{SWARM} did not run an item: {text}")
            if index < len(items):
                client.begin_call("codex", {"prompt": items[index]})
