"""Each real CLI as a host, set up by `install` alone: its model sees the tool and the counts."""

import json
import re
import shlex
import time
from pathlib import Path

import pytest

from support.client import Json
from support.hosts import HOST_KEY, TOOL_NAMES, Host
from support.model import MockModel
from support.scratch import KEY, Scratch
from support.wires import Reply, Request

PROMPTS = Path(__file__).parents[2] / "prompts"
ITEMS = ["parcel-0", "parcel-1", "parcel-2"]
ARGUMENTS = {"task": "Weigh {{item}}.", "items": ITEMS}
ANSWERS = [f"saw {item}" for item in ITEMS]
# Hosts that strip variables go by the name, so these look like secrets.
SECRETS = {"SCALES_API_KEY": "made-up-scales-key-90b1", "DEPOT_TOKEN": "made-up-depot-token-4e67"}
SHORT_TIMEOUT = 4


def add_script(scratch: Scratch, then: str = ":", **settings: object) -> None:
    """Adds an agent that records its launch, runs `then` outside the project and names its item."""
    script = f"""
        item=$(grep -o 'parcel-[0-9]')
        cd {shlex.quote(str(scratch.outbox))}
        echo "$item" >>launches
        {then}
        echo "saw $item"
    """
    settings["writable"] = [str(scratch.outbox)]
    scratch.configure("agents.script", command=["sh", "-c", script], **settings)


def add_gated_script(scratch: Scratch) -> Path:
    """The first item ends at once, and the others when the returned file exists."""
    add_script(scratch, 'until [ "$item" = parcel-0 ] || [ -e gate ]; do sleep 0.05; done')
    return scratch.outbox / "gate"


def launches(scratch: Scratch) -> list[str]:
    return sorted((scratch.outbox / "launches").read_text().split())


def read_reply(result: str) -> Json:
    """What a tool result tells the model, whether the host shows the structure or the text."""
    if structured := re.search(r'^\{"run_id".*', result, re.MULTILINE):
        reply, _ = json.JSONDecoder().raw_decode(structured[0])
        return reply | {"answers": [item.get("answer") for item in reply["items"]]}
    text = re.search(
        r"launched (\d+), completed (\d+).*description variant: (\w+)\nRun (\S+) (\w+)", result
    )
    assert text, result
    return {
        "launched": int(text[1]),
        "completed": int(text[2]),
        "description_variant": text[3],
        "run_id": text[4],
        "state": text[5],
        "answers": re.findall(r"^\[\d+\] completed: .*\n  (.*)", result, re.MULTILINE),
    }


def call_once(host: Host, model: MockModel) -> None:
    model.behaviour = lambda request: (
        "All weighed." if request.tool_results else host.call(request, ARGUMENTS)
    )
    assert "All weighed." in host.converse()


def assert_delivered(scratch: Scratch, model: MockModel) -> Json:
    """There was one run, and the last thing that the host's model read was all of its results."""
    reply = read_reply(model.requests[-1].tool_results[-1])
    assert (reply["state"], reply["launched"], reply["completed"]) == ("finished", 3, 3), reply
    assert reply["answers"] == ANSWERS
    [logged] = scratch.events("run_ended")
    assert (logged["run_id"], logged["launched"], logged["completed"]) == (reply["run_id"], 3, 3)
    return reply


def assert_provisioned(host: Host, first: Request) -> None:
    """The first request already holds the whole description, the rule and word of the skill."""
    served = host.scratch.events("server_started")[-1]["description"]
    assert served.startswith((PROMPTS / "when-to-use.md").read_text().strip())
    assert served in first.tools[host.tool]
    for line in (PROMPTS / "rules.md").read_text().splitlines():
        assert line in first.text
    # Codex may list a skill by its name and file alone.
    listed = "- parallel-subagents: " if host.name == "codex" else "Recipes for the run_parallel"
    assert listed in json.dumps(first.body)


@pytest.mark.parametrize("name", TOOL_NAMES)
def test_install_is_all_that_a_host_needs(scratch: Scratch, model: MockModel, name: str) -> None:
    # One credential is named in the config file and the other on the command line.
    add_script(scratch, 'env >"$item.env"', credentials={"SCALES_KEY": {"env": "SCALES_API_KEY"}})
    host = Host(name, scratch, model)
    host.env |= SECRETS | {"DEPOT": "north", "UNNAMED": "stays behind"}
    host.install("--rules", "--skill", "--credential", "DEPOT_TOKEN", "--pass-env", "DEPOT")
    status = scratch.git("status", "--porcelain")

    call_once(host, model)

    assert_provisioned(host, model.requests[0])
    assert assert_delivered(scratch, model)["description_variant"] == "default"
    assert launches(scratch) == ITEMS
    for item in ITEMS:
        lines = (scratch.outbox / f"{item}.env").read_text().splitlines()
        assert f"SCALES_KEY={SECRETS['SCALES_API_KEY']}" in lines
        assert f"DEPOT_TOKEN={SECRETS['DEPOT_TOKEN']}" in lines
        assert "DEPOT=north" in lines
        assert not [line for line in lines if HOST_KEY in line or line.startswith("UNNAMED=")]
    report = host.doctor()
    files = host.files()
    for secret in SECRETS.values():
        assert not [path for path, content in files.items() if secret.encode() in content]
        assert not [request for request in model.requests if secret in request.text]
        assert secret not in report
    assert scratch.git("status", "--porcelain") == status


@pytest.mark.parametrize("name", ["claude", "codex", "copilot", "gemini", "opencode", "qwen"])
def test_project_scope_writes_only_in_the_project(
    scratch: Scratch, model: MockModel, name: str
) -> None:
    add_script(scratch)
    host = Host(name, scratch, model)
    written = host.install("--scope", "project", "--rules", "--skill")
    if name == "qwen":
        assert "qwen mcp approve parallel" in host.doctor(status=1)
    host.approve_project()

    call_once(host, model)

    assert [path for path in written if not path.is_relative_to(scratch.project)] == []
    assert_provisioned(host, model.requests[0])
    assert_delivered(scratch, model)
    host.doctor()


def test_claude_code_hands_items_to_codex(scratch: Scratch, model: MockModel) -> None:
    host = Host("claude", scratch, model)
    host.env["CODEX_API_KEY"] = KEY

    with MockModel(lambda request: "saw " + re.findall(r"parcel-\d", request.text)[-1]) as other:
        agent = ["--agent", "codex", "--model", "gpt-5.5", "--base-url", other.base_url("codex")]
        host.install(*agent, "--credential", "CODEX_API_KEY", "--variant", "none")
        call_once(host, model)

    assert assert_delivered(scratch, model)["description_variant"] == "none"
    assert (PROMPTS / "when-to-use.md").read_text().strip() not in str(model.requests[0].body)
    # Each vendor's endpoint saw its own key alone.
    assert {(r.wire, r.key) for r in model.requests} == {("messages", HOST_KEY)}
    assert [(r.wire, r.key, r.model) for r in other.requests] == [("responses", KEY, "gpt-5.5")] * 3
    host.doctor()


@pytest.mark.parametrize("name", TOOL_NAMES)
def test_a_long_run_is_followed_by_its_id(scratch: Scratch, model: MockModel, name: str) -> None:
    gate = add_gated_script(scratch)
    host = Host(name, scratch, model)
    host.install("--timeout", str(SHORT_TIMEOUT))
    asked_at: list[float] = []

    def keep_waiting(request: Request) -> Reply:
        asked_at.append(time.monotonic())
        if not request.tool_results:
            return host.call(request, ARGUMENTS)
        reply = read_reply(request.tool_results[-1])
        if reply["state"] != "running":
            return "All weighed."
        if asked_at[-1] - asked_at[0] > SHORT_TIMEOUT:
            gate.touch()
        return host.call(request, {"run_id": reply["run_id"]})

    model.behaviour = keep_waiting
    host.converse()

    assert_delivered(scratch, model)
    assert launches(scratch) == ITEMS
    first = read_reply(model.requests[-1].tool_results[0])
    assert (first["state"], first["launched"], first["completed"]) == ("running", 3, 1)
    assert scratch.events("call_cancelled") == []


# OpenHands is left out: its limit is a constant 300 s.
@pytest.mark.parametrize("name", ["claude", "codex", "copilot", "gemini", "opencode", "qwen"])
def test_a_call_that_timed_out_is_rejoined(scratch: Scratch, model: MockModel, name: str) -> None:
    gate = add_gated_script(scratch)
    host = Host(name, scratch, model)
    written = host.install("--timeout", str(SHORT_TIMEOUT))
    [entry] = [path for path in written if "PARALLEL_WAIT" in path.read_text()]
    entry.write_text(re.sub(r'(PARALLEL_WAIT"?\s*[:=]\s*")[^"]+', r"\g<1>120", entry.read_text()))

    def try_again(request: Request) -> Reply:
        if len(request.tool_results) == 2:
            return "All weighed."
        if request.tool_results:
            gate.touch()
        return host.call(request, ARGUMENTS)

    model.behaviour = try_again
    host.converse()

    timed_out, delivered = model.requests[-1].tool_results
    assert re.search("timed out|timeout", timed_out, re.IGNORECASE), timed_out
    assert "An identical call" in delivered
    reply = assert_delivered(scratch, model)
    assert launches(scratch) == ITEMS
    assert [event["run_id"] for event in scratch.events("call_cancelled")] == [reply["run_id"]]


def test_a_key_that_copilot_withholds_is_named_and_arrives_under_another_name(
    scratch: Scratch, model: MockModel
) -> None:
    source = {"ANTHROPIC_API_KEY": {"env": "SUBAGENT_KEY"}}
    add_script(scratch, 'printenv ANTHROPIC_API_KEY >"$item.key"', credentials=source)
    host = Host("copilot", scratch, model)
    host.env |= {"SUBAGENT_KEY": KEY, "OPENAI_API_KEY": SECRETS["DEPOT_TOKEN"]}
    host.install("--credential", "OPENAI_API_KEY")

    call_once(host, model)

    assert "OPENAI_API_KEY" in model.requests[-1].tool_results[-1]
    assert not (scratch.outbox / "launches").exists()
    assert "copilot never passes OPENAI_API_KEY on" in host.doctor(status=1)

    (scratch.home / ".copilot" / "mcp-config.json").unlink()
    host.install()
    call_once(host, model)

    assert (scratch.outbox / "parcel-0.key").read_text().strip() == KEY
