"""What the built-in agent counts, and where it stops."""

import threading

import pytest

from support.builtin import LIST, Builtin, one_api
from support.client import Json
from support.wires import INPUT_TOKENS, OUTPUT_TOKENS, Reply, Request, ToolCall, Verbatim

PER_TURN = INPUT_TOKENS + OUTPUT_TOKENS


def test_the_turn_limit_ends_an_item_and_its_tokens_count(agent: Builtin) -> None:
    agent.configure(max_turns=3)
    agent.model.behaviour = lambda _: LIST

    result = agent.run()

    assert result["reason"] == "agent_error" and result["detail"].startswith("turn limit")
    assert len(agent.model.requests) == 3
    assert result["usage"]["input_tokens"] == 3 * INPUT_TOKENS


def test_usage_adds_up_and_the_cache_has_its_own_prices(agent: Builtin) -> None:
    agent.configure(prices={"input": 3, "output": 15, "cached_input": 0.5, "cache_write": 4})
    cache = {"cached_tokens": 1000, "cache_write_tokens": 500}
    body = agent.body("Done.")
    body["usage"] |= {
        "openai": {"prompt_tokens": 1600, "prompt_tokens_details": cache},
        "responses": {"input_tokens": 1600, "input_tokens_details": cache},
        "anthropic": {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 500},
    }[agent.api]

    usage = agent.run(LIST, Verbatim(body))["usage"]

    cost = (200 * 3 + 1000 * 0.5 + 500 * 4 + 40 * 15) / 1e6
    tokens = {"input_tokens": 1700, "output_tokens": 40}
    assert usage == pytest.approx(tokens | cache | {"cost_usd": cost})


@one_api
def test_a_listed_model_is_priced_request_by_request(agent: Builtin) -> None:
    agent.configure(model="gpt-5.4")
    long = agent.body("Done.") | {"usage": {"prompt_tokens": 300_000, "completion_tokens": 1000}}

    usage = agent.run(LIST, Verbatim(long))["usage"]

    # Only the second request is past 272,000 tokens, where the list's prices rise.
    cost = (INPUT_TOKENS * 2.5 + OUTPUT_TOKENS * 15 + 300_000 * 5 + 1000 * 22.5) / 1e6
    assert (usage["cost_usd"], usage["estimated"]) == (pytest.approx(cost), True)


@pytest.mark.parametrize(
    "limit", [{"max_tokens": 4 * PER_TURN}, {"max_cost_usd": 0.7}], ids=["tokens", "cost"]
)
def test_the_budget_holds_within_an_item(agent: Builtin, limit: Json) -> None:
    # A turn costs $0.20.
    agent.configure(limit, prices={"input": 1000, "output": 5000})
    agent.model.behaviour = lambda _: LIST

    with agent.scratch.serve() as server:
        reply = server.run(items=["Weigh the parcel."])

    assert (reply["stop_reason"], reply["cancelled"]) == ("budget", 1), reply
    assert len(agent.model.requests) == 4
    assert reply["usage"]["input_tokens"] == 4 * INPUT_TOKENS


@one_api
def test_items_that_run_together_share_the_budget(agent: Builtin) -> None:
    # A cheap first item leaves room for three at once. Each of those spends less than the budget,
    # then takes only turns of two tokens.
    agent.configure({"max_tokens": 3 * PER_TURN}, max_turns=10_000)
    together = threading.Barrier(3, timeout=60)

    def behave(request: Request) -> Reply:
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        if "a-cheap-item" in request.text:
            return Verbatim(agent.body("Done.") | {"usage": usage})
        if request.tool_results:
            return Verbatim(agent.body(LIST) | {"usage": usage})
        together.wait()
        return LIST

    agent.model.behaviour = behave
    with agent.scratch.serve() as server:
        reply = server.run(items=["a-cheap-item", "a", "b", "c"])

    assert (reply["stop_reason"], reply["cancelled"]) == ("budget", 3), reply
    # On its own, each would take this many turns to reach the budget.
    assert len(agent.model.requests) < 3 * (PER_TURN - 1)


@one_api
def test_the_answer_that_crosses_the_budget_is_kept(agent: Builtin) -> None:
    agent.configure({"max_tokens": PER_TURN + 1})

    assert agent.run(LIST, "Done.")["status"] == "completed"


@one_api
def test_usage_so_far_survives_a_timeout(agent: Builtin) -> None:
    hang = ToolCall("shell", {"command": "tail -f /dev/null"})

    result = agent.run(hang, edit=True, timeout_seconds=3)

    assert (result["reason"], result["usage"]["input_tokens"]) == ("timeout", INPUT_TOKENS), result
