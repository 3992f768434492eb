"""Codex's adapter through `preset = "acp"`."""

from typing import Any

import pytest

from support.endings import LENGTH, Ended
from support.model import MockModel
from support.scratch import KEY, Scratch, contents, results
from support.wires import HttpError, Reply

STORED_LOGIN = '{"auth_mode": "apikey", "OPENAI_API_KEY": "made-up-stored-key"}'


def add_agent(scratch: Scratch, key: str = "CODEX_API_KEY", **settings: Any) -> None:
    credentials = {key: {"env": "TEST_MODEL_KEY"}}
    scratch.configure("limits", attempts=1, rate_limit_retries=0)
    scratch.configure(
        "agents.sub", preset="acp", command=["codex-acp"], credentials=credentials, **settings
    )


@pytest.mark.parametrize("has_base_url", [True, False])
def test_a_named_key_pays_and_no_warning_joins_the_answer(
    scratch: Scratch, model: MockModel, has_base_url: bool
) -> None:
    url = model.base_url("codex")
    own = scratch.home / ".codex"
    own.mkdir()
    (own / "auth.json").write_text(STORED_LOGIN)
    settings = "" if has_base_url else f'openai_base_url = "{url}"'
    (own / "config.toml").write_text(f'model = "unknown-model"\n{settings}')
    before = contents(own)
    add_agent(scratch, **({"base_url": url} if has_base_url else {"key": "OPENAI_API_KEY"}))

    with scratch.serve() as server:
        [row] = results(server.run(items=["Say done."]))

    assert (row["status"], row["answer"]) == ("completed", "done"), row
    assert {request.key for request in model.requests} == {KEY}
    # The adapter asks another model for a title, and that request can come first.
    assert "unknown-model" in {request.model for request in model.requests}
    assert contents(own) == before
    assert not [name for name, (_, data) in contents(scratch.home).items() if KEY.encode() in data]


@pytest.mark.parametrize(
    ("reply", "reason", "words"),
    [
        (HttpError(429), "rate_limited", "429"),
        (HttpError(400, "No such parameter", "invalid_request_error"), "agent_error", "No such"),
        (Ended("Half an ans", LENGTH["responses"]), "agent_error", "max_output_tokens"),
    ],
    ids=["429", "400", "cut"],
)
def test_a_providers_error_is_no_answer(
    scratch: Scratch, model: MockModel, reply: Reply, reason: str, words: str
) -> None:
    model.behaviour = lambda _: reply
    # With no `base_url` there is no relay, so only the adapter can tell of the error.
    add_agent(scratch, env={"OPENAI_BASE_URL": model.base_url("codex")})

    with scratch.serve() as server:
        [row] = results(server.run(items=["Say done."]))

    assert row.get("reason") == reason and words in row["detail"], row
