"""Where providers depart from one another. Each mock follows that provider's own package."""

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any

import pytest

from support.builtin import LIST, Builtin, only_on, stream
from support.client import Json
from support.scratch import results
from support.wires import HttpError, Raw, Reply, Request, ToolCall, Verbatim

CALL = {"index": 0, "id": "a", "type": "function", "function": {"name": "list", "arguments": "{}"}}
SHARED = "Weigh it with care. " * 60


def chunk(reason: str | None = None, **delta: Any) -> Json:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def run_two(agent: Builtin) -> Json:
    with agent.scratch.serve() as server:
        return server.run(task=SHARED + "{{item}}", items=["one", "two"], max_parallel=1)


@only_on("openai", "responses")
@pytest.mark.parametrize(
    ("name", "is_marked"),
    [("gpt-5.6-sol", True), ("openai/gpt-6-luna", True), ("gpt-5.5", False), ("gpt-oss", False)],
)
def test_a_shared_task_ends_in_a_breakpoint(agent: Builtin, name: str, is_marked: bool) -> None:
    agent.configure(model=name)

    run_two(agent)

    body = agent.model.requests[0].body
    content = (body.get("input") or body["messages"])[-1]["content"]
    kind = "text" if agent.api == "openai" else "input_text"
    marked = [
        {"type": kind, "text": SHARED, "prompt_cache_breakpoint": {"mode": "explicit"}},
        {"type": kind, "text": "one"},
    ]
    assert content == (marked if is_marked else SHARED + "one")


@only_on("openai", "responses")
@pytest.mark.parametrize("words", ["Unknown parameter: prompt_cache_breakpoint", "Bad request"])
def test_a_refused_breakpoint_is_left_out(agent: Builtin, words: str) -> None:
    agent.configure(model="gpt-5.6-sol")
    script = iter([HttpError(400, words), LIST, "Done."] * 2)
    agent.model.behaviour = lambda _: next(script)

    assert run_two(agent)["completed"] == 2
    marks = ["breakpoint" in str(request.body) for request in agent.model.requests]
    assert marks == [True, False, False] * 2


@only_on("openai")
def test_fragments_of_reasoning_go_back_as_whole_blocks(agent: Builtin) -> None:
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "abc", "index": 0}
    pieces = [{"text": "Hm"}, {"text": "m.", "signature": ""}, {"signature": "one"}]
    pieces += [{"text": "So."}, {"signature": "two"}]
    fragments = [*(text | piece for piece in pieces), sealed, sealed]
    events = [chunk(reasoning_details=[fragment]) for fragment in fragments]

    agent.run(stream(*events, chunk("tool_calls", tool_calls=[CALL])), "Done.")

    assert agent.model.requests[1].body["messages"][2]["reasoning_details"] == [
        text | {"text": "Hmm.", "signature": "one"},
        text | {"text": "So.", "signature": "two"},
        sealed,
        sealed,
    ]


@only_on("openai")
def test_a_gateways_error_shows_the_providers_own_words(agent: Builtin) -> None:
    raw = json.dumps({"error": {"message": "Invalid signature in thinking block"}})
    error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}

    assert "Invalid signature" in agent.run(Raw(json.dumps({"error": error}), 400))["detail"]


@only_on("openai")
def test_only_what_a_request_may_hold_goes_back(agent: Builtin) -> None:
    signed = {"extra_content": {"google": {"thought_signature": "sealed"}}}
    first = stream(
        chunk(reasoning="Hm.", channel="analysis", annotations=[], executed_tools=[]),
        chunk("tool_calls", tool_calls=[CALL | signed | {"novel": 1}]),
    )

    result = agent.run(first, HttpError(400, "property 'reasoning' is unsupported"), "Done.")

    call = {key: value for key, value in CALL.items() if key != "index"} | signed
    plain = {"role": "assistant", "content": None, "tool_calls": [call]}
    sent = [request.body["messages"][2] for request in agent.model.requests[1:]]
    assert (result["status"], sent) == ("completed", [plain | {"reasoning": "Hm."}, plain])


@only_on("anthropic")
def test_an_ordinary_schema_is_sent_as_the_sdk_would_send_it(agent: Builtin, tools: Path) -> None:
    tag = {"type": "object", "properties": {"on": {"type": "string", "format": "date"}}}
    properties = {
        "kilos": {"type": "integer", "minimum": 1, "description": "Net"},
        "tags": {"type": "array", "items": tag, "maxItems": 3},
        "note": {"oneOf": [{"type": "string"}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": properties, "required": ["kilos"]}
    agent.configure(tools=[])
    transform = "import anthropic, json; print(json.dumps(anthropic.transform_schema(%r)))"
    expected = subprocess.check_output([tools / "sdks/bin/python", "-c", transform % schema])

    result = agent.run('{"kilos": 2}', result_schema=schema)

    assert result["result"] == {"kilos": 2}
    sent = agent.model.requests[0].body["output_config"]["format"]["schema"]
    del sent["properties"]["cannot_do"]
    assert sent == json.loads(expected)


@only_on("anthropic")
def test_a_map_is_not_closed_into_an_empty_object(agent: Builtin) -> None:
    agent.configure(tools=[])
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}

    assert agent.run('{"a": 2}', result_schema=schema)["result"] == {"a": 2}
    assert "output_config" not in agent.model.requests[0].body


@only_on("anthropic")
@pytest.mark.parametrize(
    ("least", "effort"), [("disabled", None), ("between_tools", None), ("adaptive", "low")]
)
def test_no_effort_is_the_least_thinking_that_the_model_allows(
    agent: Builtin, least: str, effort: str | None
) -> None:
    def behave(request: Request) -> Reply:
        kind = request.body.get("thinking", {}).get("type", "adaptive")
        if kind in (least, "adaptive"):
            return "Done."
        return HttpError(400, f'"thinking.type.{kind}" is not supported. Use "{least}".')

    agent.configure(reasoning_effort="none")
    agent.model.behaviour = behave

    assert agent.run()["status"] == "completed"
    body = agent.model.requests[-1].body
    assert (body["thinking"]["type"], body.get("output_config", {}).get("effort")) == (
        least,
        effort,
    )


@only_on("responses")
@pytest.mark.parametrize("code", ["bio_policy", "misalignment_policy_violation"])
def test_items_that_a_policy_blocks_do_not_stop_the_rest(agent: Builtin, code: str) -> None:
    agent.configure({"max_parallel": 1})
    error = {"code": code, "message": "The request was stopped."}
    failed = stream({"type": "response.failed", "response": {"status": "failed", "error": error}})
    blocked = HttpError(400, error["message"], code) if code == "bio_policy" else failed
    agent.model.behaviour = lambda request: blocked if "parcel-bad" in request.text else "Done."

    with agent.scratch.serve() as server:
        reply = server.run(items=[f"parcel-bad-{n}" for n in range(6)] + ["good", "fine"])

    assert (reply["failed"], reply["completed"]) == (6, 2), reply


@only_on("anthropic")
def test_a_follow_up_resumes_although_thinking_is_bound_to_an_old_path(agent: Builtin) -> None:
    def seal(messages: list[Json]) -> str:
        blocks = [block for message in messages for block in message["content"]]
        plain = [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]
        return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()

    script = iter([ToolCall("shell", {"command": "pwd"}), "First.", LIST, "Second."])

    def behave(request: Request) -> Reply:
        messages = request.body["messages"]
        for at, message in enumerate(messages):
            block = message["content"][0]
            if block["type"] == "thinking" and block["signature"] != seal(messages[:at]):
                return HttpError(400, f"messages.{at}.content.0: Invalid `signature` in `thinking`")
        body = agent.body(next(script))
        body["content"].insert(0, {"type": "thinking", "thinking": "", "signature": seal(messages)})
        return Verbatim(body)

    agent.model.behaviour = behave
    with agent.scratch.serve() as server:
        server.run(items=["Look around."], edit=True)
        reply = server.run(run_id="last", action="continue", task="Once more.")

    assert (results(reply)[0]["answer"], reply["warnings"]) == ("Second.", []), reply
    # One request was refused, and the last still has the first turn and this turn's thinking.
    last = agent.model.requests[-1]
    assert (len(agent.model.requests), len(last.tool_results)) == (5, 2)
    assert last.body["messages"][-2]["content"][0]["type"] == "thinking"


@only_on("openai")
def test_eos_ends_a_whole_answer_unless_a_cut_follows(agent: Builtin) -> None:
    assert agent.run(stream(chunk("eos", content="Two kilos.")))["answer"] == "Two kilos."
    assert agent.run(stream(chunk("eos", content="Two"), chunk("length")))["status"] == "failed"
