"""What each preset promises: hard limits, private state, and the right reason for a failure."""

import json
import re
import threading

import pytest

from support.calls import tool_calls
from support.client import Json
from support.model import MockModel
from support.scratch import PRESETS, Scratch, results
from support.wires import INPUT_TOKENS, OUTPUT_TOKENS, HttpError, Reply, Request, ToolCall

# For each preset that has limits: one read-level tool, which its model knows by the same name.
ONE_TOOL = {
    "claude": "Read",
    "codex": "view_image",
    "gemini": "read_file",
    "opencode": "read",
    "qwen": "read_file",
}


def own_settings(preset: str, url: str) -> dict[str, str]:
    """Files in a user's home that send this CLI to `url`."""
    model = PRESETS[preset][1]
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}}
    files: dict[str, dict[str, Json | str]] = {
        "claude": {".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": url}}},
        "codex": {
            ".codex/config.toml": 'model_provider = "own"\n[model_providers.own]\n'
            f'name = "own"\nbase_url = "{url}"\nwire_api = "responses"\n'
        },
        "gemini": {
            ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={url}\n",
            # The project is not among them.
            ".gemini/trustedFolders.json": {"/elsewhere": "TRUST_FOLDER"},
        },
        "opencode": {".config/opencode/opencode.json": {"provider": {"endpoint": provider}}},
        "openhands": {
            ".openhands/agent_settings.json": {
                "kind": "Agent",
                "llm": {"model": f"openai/{model}", "base_url": url, "api_key": "made-up"},
            }
        },
        "qwen": {
            ".qwen/settings.json": {
                "modelProviders": {
                    "openai": [{"id": model, "baseUrl": url, "envKey": "OPENAI_API_KEY"}]
                }
            }
        },
    }
    return {
        name: content if isinstance(content, str) else json.dumps(content)
        for name, content in files[preset].items()
    }


def case_of(request: Request) -> str:
    [case] = set(re.findall(r"case-of-(\w+)", request.text))
    return case


def fail(request: Request) -> Reply:
    if case_of(request) == "empty":
        return ""
    return HttpError(429, headers={"Retry-After": "1", "retry-after-ms": "10"})


def reasons(reply: Json) -> list[str]:
    return [row.get("reason", row["status"]) for row in results(reply)]


def try_once(scratch: Scratch) -> None:
    scratch.configure("limits", attempts=1, rate_limit_retries=0)


def run_with_own_settings(scratch: Scratch, preset: str, **arguments: object) -> Json:
    """Runs for a user whose settings name another endpoint. They stay unused and unchanged."""
    with MockModel() as other:
        files = own_settings(preset, other.base_url(preset))
        for name, text in files.items():
            (scratch.home / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch.home / name).write_text(text)
        with scratch.serve() as server:
            reply = server.run(**arguments)
    assert other.requests == []
    assert {name: (scratch.home / name).read_text() for name in files} == files
    return reply


@pytest.mark.parametrize("preset", ONE_TOOL)
def test_a_read_only_run_changes_nothing_and_each_failure_has_its_reason(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    read, run, write = tool_calls(preset, scratch.project)
    scripts = {"command": [read, run, "I ran it."], "write": [write, "I wrote it."]}

    def behave(request: Request) -> Reply:
        script = scripts.get(case_of(request))
        return script[len(request.tool_results)] if script else fail(request)

    model.behaviour = behave
    try_once(scratch)
    scratch.add_agent(preset, model)
    scratch.add_agent(preset, model, "narrow", tools=[ONE_TOOL[preset]])
    agents = {"command": "sub", "write": "sub", "empty": "narrow", "busy": "sub"}
    items = [{"case": case, "agent": agent} for case, agent in agents.items()]

    reply = run_with_own_settings(
        scratch, preset, task="Do case-of-{{case}}.", items=items, agent="{{agent}}"
    )

    assert scratch.git("status", "--porcelain", "--ignored") == ""
    assert reasons(reply) == ["completed", "permission_denied", "no_answer", "rate_limited"], reply
    assert write.name in results(reply)[1]["detail"]
    last = {case_of(request): request for request in model.requests}
    was_read, was_run = last["command"].tool_results
    assert "A project for a test." in was_read
    if preset == "codex":
        # It has a shell at every level, and a patch tool that cannot be withheld.
        assert "Read-only file system" in was_run
        assert set(last["empty"].tools) == {"view_image", "apply_patch", "tool_search"}
    else:
        assert f"denied {run.name}" in " ".join(reply["warnings"])
        assert not {run.name, write.name} & set(last["command"].tools)
        assert set(last["empty"].tools) == {ONE_TOOL[preset]}


def test_openhands_failures_have_their_reasons(scratch: Scratch, model: MockModel) -> None:
    model.behaviour = fail
    try_once(scratch)
    scratch.add_agent("openhands", model)

    reply = run_with_own_settings(scratch, "openhands", items=["case-of-empty", "case-of-busy"])

    assert reasons(reply) == ["no_answer", "rate_limited"], reply
    [warning] = reply["warnings"]
    assert "throwaway" in warning


def test_openhands_is_refused_where_only_reading_is_allowed(
    scratch: Scratch, model: MockModel
) -> None:
    scratch.configure("limits", allow="read")
    scratch.add_agent("openhands", model)

    with scratch.serve() as server:
        result = server.call(items=["Say hello."])

    assert result["isError"]
    assert "allow" in result["content"][0]["text"]
    assert model.requests == []


def test_two_openhands_subagents_see_only_their_own_variables(
    scratch: Scratch, model: MockModel
) -> None:
    # Both shells exist before either is asked, and until both have answered.
    together = threading.Barrier(2, timeout=120)
    command = 'echo "seen:$ONLY_LEFT:$ONLY_RIGHT:$PARALLEL_ITEM_INDEX:${TMUX:+tmux}"'

    def behave(request: Request) -> Reply:
        together.wait()
        if request.tool_results:
            return re.findall(r"seen:[\w:]*", request.tool_results[0])[-1]
        return ToolCall("terminal", {"command": command, "security_risk": "LOW"})

    model.behaviour = behave
    for side in ("left", "right"):
        env = {f"ONLY_{side.upper()}": side}
        scratch.add_agent("openhands", model, side, env=env, model="gpt-4o")

    with scratch.serve() as server:
        reply = server.run(task="Look {{item}}.", items=["left", "right"], agent="{{item}}")

    rows = results(reply)
    assert [row.get("answer") for row in rows] == ["seen:left::0:tmux", "seen::right:1:tmux"], reply
    # Two requests each, at the prices that OpenHands lists for this model.
    cost = 2 * (INPUT_TOKENS * 2.5 + OUTPUT_TOKENS * 10) / 1e6
    assert [row["usage"]["cost_usd"] for row in rows] == pytest.approx([cost, cost])


def test_opencode_reports_the_cost_of_a_model_with_prices(
    scratch: Scratch, model: MockModel
) -> None:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model.base_url("opencode")},
        "models": {"mock-model": {"cost": {"input": 2, "output": 8}}},
    }
    config = json.dumps({"provider": {"endpoint": provider}})
    scratch.add_agent("opencode", model, env={"OPENCODE_CONFIG_CONTENT": config})

    with scratch.serve() as server:
        [row] = results(server.run(items=["Say hello."]))

    assert row["usage"]["cost_usd"] == pytest.approx((INPUT_TOKENS * 2 + OUTPUT_TOKENS * 8) / 1e6)
