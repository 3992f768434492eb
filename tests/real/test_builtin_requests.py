"""What the built-in agent asks its endpoint, by its settings."""

import json
from typing import Any

import pytest

from support.builtin import KEY_VARIABLES, LIST, SCHEMA, Builtin, one_api
from support.client import Json
from support.scratch import KEY
from support.wires import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    HttpError,
)


@pytest.mark.parametrize("has_key", [True, False])
def test_an_item_takes_one_request(agent: Builtin, has_key: bool) -> None:
    if not has_key:
        agent.configure(credentials=None, api=agent.api, base_url=agent.model.url)

    result = agent.run("Two kilos.", env={KEY_VARIABLES[agent.api]: "a-key-that-was-not-named"})

    assert (result["status"], result["answer"]) == ("completed", "Two kilos."), result
    assert result["usage"] == {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    [request] = agent.model.requests
    paths = {"openai": "chat/completions", "responses": "responses", "anthropic": "messages"}
    assert (request.path, request.model) == (f"/v1/{paths[agent.api]}", "mock-model")
    assert request.key == (KEY if has_key else None)


@one_api
def test_variables_alone_set_it_up(agent: Builtin) -> None:
    agent.scratch.config.write_text("")
    env = {"PARALLEL_AGENT": "builtin", "PARALLEL_BASE_URL": agent.model.url}

    assert agent.run("Two kilos.", env=env, model="small")["answer"] == "Two kilos."
    assert [request.model for request in agent.model.requests] == ["small"]


def test_requests_differ_only_after_the_shared_text(agent: Builtin) -> None:
    with agent.scratch.serve() as server:
        server.run(task="Weigh this.", items=["parcel-0", "parcel-1"])

    first, second = agent.model.requests
    assert first.text[:-1] == second.text[:-1]
    assert first.text[:-1].endswith("Weigh this.\n\nparcel-")
    assert first.body["tools"] == second.body["tools"]


@one_api
def test_the_output_limit_takes_the_name_that_the_endpoint_asks_for(agent: Builtin) -> None:
    agent.configure(max_output_tokens=50)

    result = agent.run(HttpError(400, "Use 'max_completion_tokens' instead."), LIST, "Done.")

    limits = [{k: v for k, v in r.body.items() if "tokens" in k} for r in agent.model.requests]
    assert limits == [{"max_tokens": 50}, *[{"max_completion_tokens": 50}] * 2]
    assert result["status"] == "completed"


@one_api
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": None}, ["model"]),
        ({"base_url": None, "credentials": None}, ["base_url", "OPENAI_API_KEY"]),
        ({"base_url": "127.0.0.1:1"}, ["base_url", "http"]),
        ({"base_url": "http://me:hunter2@127.0.0.1:1"}, ["base_url", "login"]),
        ({"api": "gemini"}, ["config.toml", "openai", "anthropic"]),
        ({"api": "anthropic"}, ["agents.sub.api", "ANTHROPIC_API_KEY"]),
        ({"max_turns": 0}, ["config.toml", "from 1 up"]),
        ({"prices": {"input": -1, "output": 1}}, ["config.toml", "0 or more"]),
        ({"reasoning_effort": "hard"}, ["config.toml", "medium"]),
        ({"tools": ["Bash"]}, ["Bash", "shell"]),
        ({"preset": None, "command": ["true"], "max_turns": 3}, ["max_turns", "builtin"]),
    ],
)
def test_bad_config_is_refused_before_any_request(
    agent: Builtin, settings: Json, words: list[str]
) -> None:
    agent.configure(**settings)

    done = agent.cli("run", "--config", "config.toml", "--project", "project", "Weigh it.")

    assert done.returncode == 2, done
    assert [word for word in words if word not in done.stderr] == [], done.stderr
    assert "hunter2" not in done.stderr
    assert agent.model.requests == []


@pytest.mark.parametrize("agent", ["anthropic"], indirect=True)
def test_a_long_shared_task_is_marked_for_the_cache(agent: Builtin) -> None:
    agent.configure()
    shared = "Weigh it with care. " * 60

    with agent.scratch.serve() as server:
        server.run(task=shared + "{{item}} is next.", items=["é", "è"])

    marked = {"type": "text", "text": shared, "cache_control": {"type": "ephemeral"}}
    openings = [request.body["messages"][0]["content"] for request in agent.model.requests]
    assert [first for first, _ in openings] == [marked, marked]
    assert {rest["text"] for _, rest in openings} == {"é is next.", "è is next."}


@one_api
@pytest.mark.parametrize(("api", "used"), [(None, "responses"), ("openai", "openai")])
def test_openais_own_endpoint_implies_responses(agent: Builtin, api: str | None, used: str) -> None:
    # A program in the agent's place shows the settings that it is given, and asks no endpoint.
    agent.configure(api=api, base_url=None, command=["echo"])

    assert f'"api":"{used}"' in agent.run()["answer"]


def test_reasoning_effort_is_sent_in_the_apis_own_form(agent: Builtin) -> None:
    agent.configure(reasoning_effort="high")

    agent.run("Done.")

    expected: Json = {
        "openai": {"reasoning_effort": "high"},
        "responses": {"reasoning": {"effort": "high"}, "store": False},
        "anthropic": {
            "output_config": {"effort": "high"},
            "thinking": {"type": "adaptive"},
            "max_tokens": 64_000,
        },
    }[agent.api]
    assert {key: agent.model.requests[0].body[key] for key in expected} == expected


def test_a_rejected_effort_is_not_dropped_in_silence(agent: Builtin) -> None:
    agent.configure(reasoning_effort="max", tools=[])
    agent.model.behaviour = lambda _: HttpError(400, "That effort is not supported")

    result = agent.run(result_schema=SCHEMA)

    assert "effort is not supported" in result["detail"], result
    assert ['"max"' in json.dumps(request.body) for request in agent.model.requests] == [True, True]


@pytest.mark.parametrize(
    ("agent", "message", "key", "values"),
    [
        (
            "openai",
            "Unknown field: stream_options",
            "stream_options",
            [{"include_usage": True}, None],
        ),
        ("openai", "streaming is not supported", "stream", [True, None]),
        (
            "responses",
            "Encrypted content is not supported",
            "include",
            [["reasoning.encrypted_content"], None],
        ),
        ("anthropic", "max_tokens: 32000 > 8192", "max_tokens", [32_000, 8192]),
    ],
    indirect=["agent"],
)
def test_it_does_without_what_the_endpoint_rejects(
    agent: Builtin, message: str, key: str, values: list[Any]
) -> None:
    result = agent.run(HttpError(400, message), LIST, "Done.")

    assert result["status"] == "completed", result
    assert [request.body.get(key) for request in agent.model.requests] == [*values, values[-1]]


def test_extra_body_is_merged_into_each_request(agent: Builtin) -> None:
    agent.configure(extra_body={"service_tier": "flex", "metadata": {"team": "ops"}})
    assert agent.run("Done.")["status"] == "completed"
    [body] = [request.body for request in agent.model.requests]
    assert (body["service_tier"], body["metadata"], body["stream"]) == (
        "flex",
        {"team": "ops"},
        True,
    )
