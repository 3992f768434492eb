"""The official MCP clients and the Inspector accept the server, in both protocol eras."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, stdio_client

from support.client import TOOL, Json
from support.scratch import Scratch

ARGUMENTS = {"items": ["first parcel", "second parcel"]}


@pytest.fixture(autouse=True)
def echo_agent(scratch: Scratch) -> None:
    scratch.configure("agents.echo", command=["cat"])


def assert_both_echoed(reply: Json) -> None:
    assert (reply["launched"], reply["completed"]) == (2, 2), reply
    for sent, item in zip(ARGUMENTS["items"], reply["items"], strict=True):
        assert sent in item["answer"]


def run(scratch: Scratch, command: list[str], **env: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        command,
        env=scratch.base_env | env,
        cwd=scratch.project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_strict_inspector_listing_has_no_warning(scratch: Scratch, era: str) -> None:
    command = ["mcp-inspector", "--cli", str(scratch.binary)]
    for name, value in scratch.server_env.items():
        command += ["-e", f"{name}={value}"]

    done = run(scratch, [*command, "--method", "tools/list", "--strict", "--protocol-era", era])

    assert [tool["name"] for tool in json.loads(done.stdout)["tools"]] == [TOOL]
    # Warnings leave the exit code at 0.
    assert "warning" not in done.stderr.lower()


def test_the_python_client_completes_a_call(scratch: Scratch) -> None:
    server = StdioServerParameters(
        command=str(scratch.binary),
        env=scratch.base_env | scratch.server_env,
        cwd=scratch.project,
    )

    async def call() -> Json:
        async with asyncio.timeout(60), Client(stdio_client(server)) as client:
            return (await client.call_tool(TOOL, ARGUMENTS)).structured_content

    assert_both_echoed(asyncio.run(call()))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_typescript_client_completes_a_call(
    scratch: Scratch, tools: Path, version: str
) -> None:
    script = Path(__file__).parent / "support" / "typescript_client.cjs"
    server = {"command": str(scratch.binary), "env": scratch.base_env | scratch.server_env}
    call = {"name": TOOL, "arguments": ARGUMENTS}
    command = ["node", str(script), version, json.dumps(server), json.dumps(call)]

    done = run(scratch, command, NODE_PATH=str(tools / "clients" / "node_modules"))

    assert_both_echoed(json.loads(done.stdout)["structuredContent"])


def test_the_typescript_client_follows_cancels_and_rereads_tasks(
    scratch: Scratch, tools: Path
) -> None:
    wait = f'read -r gate; until [ -e "{scratch.outbox}/$gate" ]; do sleep 0.05; done; echo "$gate"'
    scratch.configure("agents.gated", command=["sh", "-c", wait])
    script = Path(__file__).parent / "support" / "tasks_client.cjs"
    server = {"command": str(scratch.binary), "env": scratch.base_env | scratch.server_env}
    calls = [
        {"name": TOOL, "arguments": {"items": [gate], "agent": "gated"}} for gate in ("go", "never")
    ]
    command = ["node", str(script), *map(json.dumps, [server, *calls]), str(scratch.outbox / "go")]

    done = run(scratch, command, NODE_PATH=str(tools / "clients" / "node_modules"))

    seen = json.loads(done.stdout)
    assert seen["cancelled"]["status"] == "cancelled"
    assert seen["reread"]["result"] == seen["followed"]["result"]
    results = [seen["followed"]["result"], seen["plain"]]
    by_task, plain = (
        json.dumps(it).replace(it["structuredContent"]["run_id"], "RUN") for it in results
    )
    for part in ("content", "structuredContent"):
        assert json.loads(by_task)[part] == json.loads(plain)[part]
