"""What the built-in agent takes for an answer."""

from typing import Any

import pytest

from support.builtin import LIST, SCHEMA, Builtin, one_api, only_on, stream
from support.client import Json
from support.schemas import with_way_out
from support.wires import OUTPUT_TOKENS, Answer, HttpError, Request, ToolCall, Verbatim

FORCED = with_way_out(SCHEMA)


def forced_schema(request: Request) -> Json | None:
    chat = request.body.get("response_format", {}).get("json_schema", {})
    holder = request.body.get("output_config") or request.body.get("text", {})
    return (chat or holder.get("format", {})).get("schema")


def ended(value: Any, word: str | None) -> Any:
    """A response or its events, with another ending or with none."""
    if isinstance(value, list):
        return [ended(element, word) for element in value]
    if not isinstance(value, dict):
        return value
    endings = ("finish_reason", "stop_reason")
    value = {k: word if k in endings and v else ended(v, word) for k, v in value.items()}
    if value.get("object") == "response":
        value |= {"status": word and "incomplete", "incomplete_details": {"reason": word}}
    return value


def test_a_schema_is_forced_at_once_where_there_are_no_tools(agent: Builtin) -> None:
    agent.configure(tools=[])

    assert agent.run('{"kilos": 2}', result_schema=SCHEMA)["result"] == {"kilos": 2}
    assert list(map(forced_schema, agent.model.requests)) == [FORCED]


@pytest.mark.parametrize("second", ['{"kilos": 2}', '{"kilos": "two"}'])
def test_an_answer_that_misses_the_schema_gets_one_repair(agent: Builtin, second: str) -> None:
    result = agent.run(LIST, "Two kilos.", second, result_schema=SCHEMA)

    assert result.get("result", result.get("reason")) == (
        "invalid_result" if "two" in second else {"kilos": 2}
    )
    assert list(map(forced_schema, agent.model.requests)) == [None, None, FORCED]


def test_a_forced_schema_is_dropped_if_the_endpoint_rejects_it(agent: Builtin) -> None:
    agent.configure(tools=[])

    result = agent.run(HttpError(400, "unknown parameter"), '{"kilos": 2}', result_schema=SCHEMA)

    assert result["result"] == {"kilos": 2}
    assert list(map(forced_schema, agent.model.requests)) == [FORCED, None]


@pytest.mark.parametrize(
    "answer", ["Two ki", ToolCall("write", {"path": "half", "content": "x"})], ids=["text", "call"]
)
def test_a_cut_off_reply_is_neither_an_answer_nor_run(agent: Builtin, answer: Answer) -> None:
    agent.configure(max_output_tokens=20)
    word = {"openai": "length", "responses": "max_output_tokens", "anthropic": "max_tokens"}

    result = agent.run(Verbatim(ended(agent.body(answer), word[agent.api])), edit=True)

    assert result["reason"] == "agent_error" and result["detail"].startswith("cut off"), result
    assert not result.get("changed_files")
    assert result["usage"]["output_tokens"] == OUTPUT_TOKENS
    [request] = agent.model.requests
    assert request.body.get("max_tokens", request.body.get("max_output_tokens")) == 20


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("word", "start"),
    [
        ("length", "cut off"),
        ("error", "not whole"),
        ("a_new_reason", "not whole"),
        ("content_filter", "refused"),
    ],
)
def test_any_other_ending_fails_and_is_named(
    agent: Builtin, word: str, start: str, is_streamed: bool
) -> None:
    half = "The first half of"
    whole, events = ended(agent.body(half), word), ended(agent.events(half), word)

    result = agent.run(stream(*events) if is_streamed else Verbatim(whole))

    assert result["reason"] == "agent_error" and result["detail"].startswith(start), result
    assert word in result["detail"] and result["usage"]["output_tokens"] == OUTPUT_TOKENS


@only_on("responses")
def test_a_reply_that_fills_the_limit_is_cut_off_whatever_its_status(agent: Builtin) -> None:
    agent.configure(max_output_tokens=OUTPUT_TOKENS)

    assert agent.run("Once upon a")["detail"].startswith("cut off")


def test_a_reply_with_no_ending_fails(agent: Builtin) -> None:
    unended = agent.events("Half")[: -1 if agent.api == "responses" else -2]

    for reply in (Verbatim(ended(agent.body("Half"), None)), stream(*unended)):
        assert agent.run(reply)["detail"].startswith("not whole: the reply gave no reason")


@pytest.mark.parametrize(
    ("agent", "word"), [("openai", "tool_calls"), ("anthropic", "tool_use")], indirect=["agent"]
)
def test_the_words_before_a_missing_call_are_no_answer(agent: Builtin, word: str) -> None:
    assert word in agent.run(Verbatim(ended(agent.body("Let me look."), word)))["detail"]


def test_a_refusal_fails_its_own_item_alone(agent: Builtin) -> None:
    agent.configure({"max_parallel": 1})
    body = agent.body("I can say this much.")
    match agent.api:
        case "openai":
            body["choices"][0]["message"]["refusal"] = "No."
        case "responses":
            body["output"][0]["content"].append({"type": "refusal", "refusal": "No."})
        case _:
            body["stop_reason"] = "refusal"
    agent.model.behaviour = lambda asked: "Done." if "parcel-4" in asked.text else Verbatim(body)

    with agent.scratch.serve() as server:
        reply = server.run(items=[f"parcel-{number}" for number in range(5)])

    assert (reply["failed"], reply["completed"]) == (4, 1), reply
    assert reply["failures"][0]["detail"].startswith("refused")


def test_a_stream_with_a_broken_event_is_no_answer(agent: Builtin) -> None:
    first, *rest = agent.events("Half")

    assert agent.run(stream(first, '{"lost": "the other ha', *rest))["status"] == "failed"


@only_on("anthropic")
def test_a_paused_reply_goes_on(agent: Builtin) -> None:
    result = agent.run(Verbatim(ended(agent.body("Two "), "pause_turn")), "kilos.")

    assert result["answer"] == "Two kilos."
    assert agent.model.requests[1].body["messages"][-1]["role"] == "assistant"


@one_api
def test_calls_are_put_together_from_their_pieces(agent: Builtin) -> None:
    def chunk(reason: str | None = None, **delta: Any) -> Json:
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    def piece(index: int, arguments: str, id: str = "", name: str = "") -> Json:
        function = {"name": name, "arguments": arguments}
        return chunk(tool_calls=[{"index": index, "id": id, "function": function}])

    calls = stream(
        chunk(reasoning_content="Hm"),
        chunk(reasoning_content="m."),
        piece(0, '{"path":', "a", "read"),
        piece(1, "", "b", "list"),
        piece(0, '"README.md"}'),
        piece(1, '{"glob":"none"}', "c", "list"),
        chunk("tool_calls"),
    )
    answer = stream(chunk(content="Two "), chunk(content="kilos."), chunk("stop"), "[DONE]")

    assert agent.run(calls, answer)["answer"] == "Two kilos."

    last = agent.model.requests[-1]
    assert last.tool_results == ["1\tA project for a test.\n", "README.md\n", "(nothing)"]
    assert last.body["messages"][2]["reasoning_content"] == "Hmm."


@only_on("anthropic")
def test_thinking_goes_back_with_its_signature(agent: Builtin) -> None:
    start, *rest = agent.events(ToolCall("read", {"path": "README.md"}))
    block = {"type": "thinking", "thinking": "", "signature": ""}
    pieces = [{"thinking": "Hm"}, {"thinking": "m."}, {"signature": "sealed"}]
    thinking = [{"type": "content_block_start", "index": 0, "content_block": block}]
    thinking += [{"type": "content_block_delta", "index": 0, "delta": piece} for piece in pieces]
    rest = [event | {"index": 1} if "index" in event else event for event in rest]

    assert agent.run(stream(start, *thinking, *rest), "Done.")["answer"] == "Done."

    thought, call = agent.model.requests[-1].body["messages"][1]["content"]
    assert thought == block | {"thinking": "Hmm.", "signature": "sealed"}
    assert call["input"] == {"path": "README.md"}


@only_on("responses")
def test_reasoning_goes_back_and_commentary_is_not_the_answer(agent: Builtin) -> None:
    first, last = agent.body(LIST), agent.body("Two kilos.")
    first["output"].insert(
        0, {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "sealed"}
    )
    last["output"].insert(0, agent.body("Weighing.")["output"][0] | {"phase": "commentary"})

    assert agent.run(Verbatim(first), Verbatim(last))["answer"] == "Two kilos."
    assert agent.model.requests[-1].body["input"][1:3] == first["output"]


@pytest.mark.parametrize(("read", "is_cut"), [(2050, True), (4096, True), (7000, False)])
def test_a_prompt_that_the_server_cut_gives_no_answer(
    agent: Builtin, read: int, is_cut: bool
) -> None:
    body = agent.body("Two kilos.")
    body["usage"]["prompt_tokens" if agent.api == "openai" else "input_tokens"] = read

    result = agent.run(Verbatim(body), task="Weigh it with care. " * 1500)

    assert ("the server cut the prompt" in result.get("detail", "")) == is_cut, result
    assert (result["status"] == "completed") != is_cut


@only_on("openai")
def test_thinking_that_is_left_in_the_text_is_no_answer(agent: Builtin) -> None:
    assert agent.run("<think>Three?</think>\n\nTwo kilos.")["answer"] == "Two kilos."
    assert agent.run("<think>Three?</think>")["reason"] == "no_answer"


@only_on("openai")
def test_streamed_calls_with_no_id_or_index_stay_apart(agent: Builtin) -> None:
    call = {"id": "", "function": {"name": "list", "arguments": "{}"}}
    piece = {"choices": [{"delta": {"tool_calls": [call]}}]}
    last = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}

    assert agent.run(stream(piece, piece, last), "Done.")["answer"] == "Done."
    assert len(agent.model.requests[-1].tool_results) == 2


@only_on("openai")
def test_under_a_limit_streaming_is_given_up_before_usage_is(agent: Builtin) -> None:
    agent.configure(limits={"max_tokens": 100_000})

    result = agent.run(HttpError(400, "Unknown field: stream_options"), "Done.")

    assert result["usage"]["output_tokens"] == OUTPUT_TOKENS
    assert "stream" not in agent.model.requests[-1].body
