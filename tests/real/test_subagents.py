"""Each real CLI as a subagent: the counts in the reply and in the log are the true ones."""

import re

import pytest

from support.model import MockModel
from support.scratch import KEY, PRESETS, Scratch
from support.wires import INPUT_TOKENS, OUTPUT_TOKENS, HttpError, Request

ITEM_COUNTS = {"opencode": 8, "qwen": 8, "openhands": 8, "claude": 2, "codex": 2, "gemini": 2}


def name_the_parcel(request: Request) -> str:
    return "saw " + " ".join(sorted(set(re.findall(r"parcel-\d+", request.text))))


@pytest.mark.parametrize(("preset", "count"), ITEM_COUNTS.items())
def test_every_item_completes(scratch: Scratch, model: MockModel, preset: str, count: int) -> None:
    model.behaviour = name_the_parcel
    scratch.add_agent(preset, model)
    items = [f"parcel-{number}" for number in range(count)]

    with scratch.serve() as server:
        reply = server.run(task="Describe {{item}}.", items=items)

    assert (reply["launched"], reply["completed"]) == (count, count), reply
    assert [item["answer"] for item in reply["items"]] == [f"saw {item}" for item in items]
    assert reply["usage"]["input_tokens"] == count * INPUT_TOKENS
    assert reply["usage"]["output_tokens"] == count * OUTPUT_TOKENS
    for event in ("call_answered", "run_ended"):
        [logged] = scratch.events(event)
        assert logged["run_id"] == reply["run_id"]
        assert (logged["launched"], logged["completed"]) == (count, count)
    # One request an item: no title, routing or memory call is paid for on the side.
    assert [(r.key, r.model) for r in model.requests] == [(KEY, PRESETS[preset][1])] * count
    assert scratch.git("status", "--porcelain") == ""


@pytest.mark.parametrize("preset", PRESETS)
def test_a_rejected_key_is_an_auth_failure(scratch: Scratch, model: MockModel, preset: str) -> None:
    model.behaviour = lambda _: HttpError(401)
    scratch.add_agent(preset, model)

    with scratch.serve() as server:
        reply = server.run(items=["Say hello."])

    assert model.requests, reply
    assert (reply["launched"], reply["completed"]) == (1, 0), reply
    assert [failure["reason"] for failure in reply["failures"]] == ["auth"], reply
    [logged] = scratch.events("run_ended")
    assert (logged["launched"], logged["completed"]) == (1, 0)
