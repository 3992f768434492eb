"""Limits hold when the endpoint reports no usage."""

import json
from typing import Any

import pytest

from support.builtin import LIST, Builtin, stream
from support.client import Json
from support.model import MockModel
from support.scratch import Scratch
from support.wires import Raw, Verbatim, wire_for

# With these prices, a request with this task costs about $0.10.
TASK = "Weigh it. " * 400
PRICES = {"input": 80, "output": 80}


def unreported(value: Any, as_zeros: bool, is_count: bool = False) -> Any:
    """A response or its events, with no usage or with one of zeros."""
    if isinstance(value, list):
        return [unreported(element, as_zeros) for element in value]
    if not isinstance(value, dict):
        return 0 if is_count and value else value
    kept = {key: to for key, to in value.items() if as_zeros or key != "usage"}
    return {key: unreported(to, as_zeros, is_count or key == "usage") for key, to in kept.items()}


@pytest.mark.parametrize(
    ("limit", "as_zeros", "relay"),
    [({"max_cost_usd": 1}, False, False), ({"max_tokens": 12_500}, True, True)],
    ids=["cost", "tokens-zeros-relay"],
)
def test_the_run_stops_near_its_limit_on_an_estimate(
    agent: Builtin, limit: Json, as_zeros: bool, relay: bool
) -> None:
    agent.configure(limit, prices=PRICES, tools=[], relay=relay)
    agent.model.behaviour = lambda _: stream(*unreported(agent.events("Two kilos."), as_zeros))

    with agent.scratch.serve() as server:
        reply = server.run(task=TASK, items=[f"parcel-{number}" for number in range(200)])

    assert reply["stop_reason"] == "budget" and reply["usage"]["estimated"], reply
    assert 0.8 < reply["usage"]["cost_usd"] < 1.2
    assert reply["usage"]["input_tokens"] == sum(-(-it.size // 4) for it in agent.model.requests)


def test_a_reply_counts_the_same_streamed_and_whole(agent: Builtin) -> None:
    answer = "word" * 100
    whole = Verbatim(unreported(agent.body(answer), False))

    for reply in (whole, stream(*unreported(agent.events(answer), False))):
        assert agent.run(reply)["usage"]["output_tokens"] == 100


def test_an_estimate_stops_an_item_between_its_turns(agent: Builtin) -> None:
    agent.configure({"max_cost_usd": 1}, prices=PRICES)
    agent.model.behaviour = lambda _: Verbatim(unreported(agent.body(LIST), False))

    result = agent.run(task=TASK)

    assert result["status"] == "cancelled", json.dumps(result)
    assert 1 <= result["usage"]["cost_usd"] < 1.3


@pytest.mark.parametrize(
    ("preset", "relay"), [("codex", False), ("claude", False), ("claude", True)]
)
def test_a_cli_stops_near_the_limit(
    scratch: Scratch, model: MockModel, preset: str, relay: bool
) -> None:
    def behave(request: Any) -> Any:
        wire = wire_for(request.path)
        assert wire
        if not request.stream:
            return Verbatim(unreported(wire.whole(request, "done"), True))
        events = unreported(list(wire.events(request, "done")), True)
        text = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events)
        return Raw(text, headers={"Content-Type": "text/event-stream"})

    model.behaviour = behave
    scratch.configure("limits", max_cost_usd=1)
    scratch.add_agent(preset, model, relay=relay, prices={"input": 60, "output": 60})

    with scratch.serve() as server:
        reply = server.run(items=[f"parcel-{number}" for number in range(8)])

    assert reply["stop_reason"] == "budget" and reply["usage"]["estimated"], reply
    assert 0.5 < sum(request.size for request in model.requests) / 4 * 60 / 1e6 < 1.5
