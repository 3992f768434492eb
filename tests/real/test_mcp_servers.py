"""A subagent gets the MCP servers of its config, and no other."""

import json
import sys
from pathlib import Path

import pytest

from support.builtin import Builtin
from support.calls import shell_call
from support.client import Json
from support.model import MockModel
from support.scratch import KEY, PRESETS, Scratch, contents, results
from support.wires import Reply, Request, ToolCall

TOKEN = "made-up-depot-token-4e67"
SERVER = [sys.executable, str(Path(__file__).parent / "support" / "depot_server.py")]


def add_agent(scratch: Scratch, model: MockModel, preset: str, **server: object) -> Path:
    """Returns the file in which the server notes its starts. Any agent may write beside it."""
    starts = scratch.outbox
    if preset == "builtin":
        Builtin(scratch, model, "openai").configure(writable=[str(starts)])
    else:
        scratch.add_agent(preset, model, writable=[str(starts)])
    defaults = {
        "command": [*SERVER, str(starts / "named")],
        "env": {"DEPOT": "north"},
        "credentials": {"DEPOT_TOKEN": {"env": "MY_TOKEN"}},
        "tools": ["weigh"],
    }
    scratch.configure("agents.sub.mcp_servers.depot", **defaults | server)
    return starts / "named"


def plant_others(scratch: Scratch, starts: Path) -> None:
    """Servers in every CLI's own settings, one of them under the very name of the real one."""
    command = [*SERVER, str(starts)]
    names = ("depot", "stranger")
    entry = {"command": command[0], "args": command[1:], "trust": True}
    usual = json.dumps({"$version": 4, "mcpServers": dict.fromkeys(names, entry)})
    local = json.dumps({"mcp": {key: {"type": "local", "command": command} for key in names}})
    table = f"command = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}\n"
    files = {".codex/config.toml": "".join(f"[mcp_servers.{name}]\n{table}" for name in names)}
    files |= dict.fromkeys((".claude.json", ".mcp.json", ".openhands/mcp.json"), usual)
    files |= dict.fromkeys((".gemini/settings.json", ".qwen/settings.json"), usual)
    files |= dict.fromkeys(("opencode.json", ".config/opencode/opencode.json"), local)
    scratch.write(files | {str(scratch.home / name): text for name, text in files.items()})


def run(scratch: Scratch, **arguments: object) -> Json:
    with scratch.serve(MY_TOKEN=TOKEN) as server:
        return server.run(**{"items": ["Weigh the parcel."]} | arguments)


def weigh(request: Request, preset: str) -> ToolCall:
    [tool] = [name for name in request.tools if name.endswith(("weigh", "burn"))]
    extra = {"security_risk": "LOW"} if preset == "openhands" else {}
    return ToolCall(tool, {"parcel": "parcel-7"} | extra)


@pytest.mark.parametrize("preset", [*PRESETS, "builtin"])
def test_a_subagent_calls_its_server_and_sees_no_other(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    model.behaviour = lambda request: "Done." if request.tool_results else weigh(request, preset)
    starts = add_agent(scratch, model, preset)
    plant_others(scratch, starts.with_name("planted"))

    reply = run(scratch)

    assert reply["completed"] == 1, results(reply)
    [told] = model.requests[-1].tool_results
    assert "parcel-7 is 12 kilos, by [masked:DEPOT_TOKEN]" in told
    assert not starts.with_name("planted").exists()
    for env in map(json.loads, starts.read_text().splitlines()):
        assert (env["DEPOT_TOKEN"], env["DEPOT"]) == (TOKEN, "north")
        assert KEY not in env.values()
    for folder in (scratch.state, scratch.home):
        assert not [name for name, (_, data) in contents(folder).items() if TOKEN.encode() in data]


@pytest.mark.parametrize("preset", ["claude", "codex", "builtin"])
def test_the_agent_never_holds_a_servers_credential(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    def behave(request: Request) -> Reply:
        steps = [weigh(request, preset), shell_call(preset, "env; ps -ww -eo args"), "Done."]
        return steps[len(request.tool_results)] if len(model.requests) < 4 else "Again."

    model.behaviour = behave
    add_agent(scratch, model, preset, tools=["weigh", "wiegh"])

    reply = run(scratch, edit=True)

    seen = model.requests[-1].tool_results[-1]
    assert "PARALLEL_RUN_ID" in seen and "DEPOT" not in seen and TOKEN not in seen
    assert 'depot has no tool "wiegh"' in " ".join(reply["warnings"])
    with scratch.serve(MY_TOKEN=TOKEN) as server:
        assert server.run(run_id="last", action="continue", task="More.")["completed"] == 1
    assert "12 kilos" in model.requests[-1].text


@pytest.mark.parametrize("preset", ["claude", "codex", "builtin"])
def test_a_server_that_does_not_start_stops_the_run(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    script = 'echo "the depot refuses $DEPOT_TOKEN" >&2; exit 1'
    add_agent(scratch, model, preset, command=["sh", "-c", script])

    reply = run(scratch, items=["a", "b", "c"], max_parallel=1)

    first = results(reply)[0]
    assert (reply["completed"], reply["pending"], first["reason"]) == (0, 2, "spawn_error"), reply
    assert "the depot refuses [masked:DEPOT_TOKEN]" in first["detail"]


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "12"}}]}, "12"),
        ({"content": [], "structuredContent": {"kilos": 12}}, '"kilos":12'),
        ({"content": [{"type": "text", "text": "12 \ud83d"}]}, "12 \ufffd"),
        ({"content": [], "structuredContent": {"kilos": float("nan")}}, "not valid JSON"),
        (None, ""),
    ],
    ids=["resource", "structured", "half-an-emoji", "nan", "crash"],
)
def test_no_result_of_a_tool_is_lost_in_silence(
    scratch: Scratch, model: MockModel, result: Json | None, told: str
) -> None:
    model.behaviour = lambda request: "Done." if request.tool_results else weigh(request, "builtin")
    add_agent(scratch, model, "builtin", env={"DEPOT_RESULT": json.dumps(result) if result else ""})

    reply = run(scratch)

    assert told in model.requests[-1].tool_results[0]
    assert ("The scales broke." in " ".join(reply.get("warnings", []))) == (result is None)
