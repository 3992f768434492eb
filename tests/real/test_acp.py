"""Real agents through `preset = "acp"`."""

import pytest

from support.calls import shell_call
from support.endings import LENGTH, Ended
from support.hosts import KEYS_AND_MODELS
from support.model import MockModel
from support.scratch import KEY, Scratch, contents, results
from support.wires import INPUT_TOKENS, Reply, Request, ToolCall

SETTINGS = {
    "gemini": {"command": ["gemini", "--acp"], "model": "gemini-2.5-pro"},
    "copilot": {
        "command": ["copilot", "--acp", "--model=mock-model"],
        "env": {"COPILOT_OFFLINE": "true"},
    },
}
END_MARK = "[end of answer]"


def add_agent(scratch: Scratch, model: MockModel, cli: str, relay: bool) -> None:
    credentials = {KEYS_AND_MODELS[cli][0]: {"env": "TEST_MODEL_KEY"}}
    if not relay:
        # With more than one credential, the relay cannot tell which is the key.
        credentials["OTHER_TOKEN"] = {"env": "TEST_MODEL_KEY"}
    endpoint = {"base_url": model.base_url(cli), "credentials": credentials}
    scratch.configure("limits", attempts=1)
    scratch.configure("agents.sub", preset="acp", **SETTINGS[cli], **endpoint)


def command_call(cli: str, command: str) -> ToolCall:
    return shell_call("opencode" if cli == "copilot" else cli, command)


@pytest.mark.parametrize("cli", SETTINGS)
def test_an_agent_edits_and_continues(scratch: Scratch, model: MockModel, cli: str) -> None:
    def behave(request: Request) -> Reply:
        word = "two" if "The second part." in request.text else "one"
        if request.tool_results:
            return f"wrote-{word}"
        return command_call(cli, f"echo {word} >> notes.txt")

    model.behaviour = behave
    add_agent(scratch, model, cli, relay=True)

    with scratch.serve() as server:
        first = server.run(items=["The first part."], edit=True)
        assert [row.get("answer") for row in results(first)] == ["wrote-one"], first
        assert (scratch.project / "notes.txt").read_text() == "one\n"
        reply = server.run(run_id="last", action="continue", task="The second part.")

    [row] = results(reply)
    assert (row["status"], row["answer"], row["turns"]) == ("completed", "wrote-two", 2), reply
    assert (scratch.project / "notes.txt").read_text() == "one\ntwo\n"
    assert all(part in model.requests[-1].text for part in ("The first part.", "wrote-one"))
    assert {(it.key, it.model) for it in model.requests} == {(KEY, KEYS_AND_MODELS[cli][1])}
    assert reply["usage"]["input_tokens"] == 4 * INPUT_TOKENS
    assert not first["warnings"] and not reply["warnings"]


@pytest.mark.parametrize("cli", SETTINGS)
@pytest.mark.parametrize("relay", [True, False])
def test_a_cut_answer_fails(scratch: Scratch, model: MockModel, cli: str, relay: bool) -> None:
    model.behaviour = lambda request: Ended("Half an ans", LENGTH[request.wire])
    add_agent(scratch, model, cli, relay)

    with scratch.serve() as server:
        [row] = results(server.run(items=["Answer at length."]))

    assert (row["status"], row.get("reason")) == ("failed", "agent_error"), row
    assert "cut off" in row["detail"]
    assert any(END_MARK in request.text for request in model.requests) != relay


@pytest.mark.parametrize("cli", SETTINGS)
def test_a_read_only_run_denies_a_command(scratch: Scratch, model: MockModel, cli: str) -> None:
    model.behaviour = lambda request: (
        f"seen\n{END_MARK}" if request.tool_results else command_call(cli, "touch made")
    )
    add_agent(scratch, model, cli, relay=False)

    with scratch.serve() as server:
        reply = server.run(items=["Look around."])

    [row] = results(reply)
    if cli == "copilot":
        # It ends its turn at a rejection.
        assert row.get("reason") == "permission_denied" and "denied execute" in row["detail"], row
    else:
        assert row["answer"] == "seen" and "denied execute" in " ".join(reply["warnings"]), reply
    assert scratch.git("status", "--porcelain") == ""
    assert not [name for name, (_, data) in contents(scratch.state).items() if KEY.encode() in data]
