"""A follow-up, or a retry after a failed check, goes on with the subagent's own conversation."""

import json
import re
from pathlib import Path

import pytest

from support.builtin import Builtin
from support.calls import shell_call
from support.client import Json
from support.model import MockModel
from support.scratch import KEY, PRESETS, Scratch, contents, results
from support.wires import INPUT_TOKENS, OUTPUT_TOKENS, HttpError, Reply, Request

REPLAY = "You answered:"
# The output of each is in no prompt and no answer, so only the conversation itself can hold it.
COMMANDS = [
    'echo one > notes.txt; echo "in $PWD, $((6 * 7))nd"; cat "$HOME/left-about"',
    'echo wrong >> notes.txt; echo "$((7 * 9))rd"',
    "grep -q wrong notes.txt && { grep one notes.txt; echo two; } > new && mv new notes.txt",
]


def follow_up(scratch: Scratch, task: str = "Now the second part.") -> Json:
    with scratch.serve() as server:
        return server.run(run_id="last", action="continue", task=task)


def conversations(scratch: Scratch) -> list[Path]:
    return sorted(scratch.state.glob("runs/*/conversations/*"))


def workspace_in(request: Request) -> str:
    [path] = set(re.findall(r"in (/\S+), 42nd", request.text))
    return path


def check_three_turns(scratch: Scratch, model: MockModel, preset: str) -> Json:
    def behave(request: Request) -> Reply:
        turn, has_run = divmod(len(model.requests) - 1, 2)
        return f"answer-{turn}" if has_run else shell_call(preset, COMMANDS[turn])

    model.behaviour = behave
    (scratch.home / "left-about").write_text(KEY)
    with scratch.serve() as server:
        first = server.run(items=["The first part."], edit=True, verify="! grep wrong notes.txt")
    assert first["completed"] == 1, first

    reply = follow_up(scratch)

    [row] = results(reply)
    assert (row["status"], row["answer"], row["turns"]) == ("completed", "answer-2", 2), reply
    assert (scratch.project / "notes.txt").read_text() == "one\ntwo\n"
    _, ran, followed, _, retried, _ = model.requests
    parts = ["The first part.", "42nd", "answer-0", "Now the second part."]
    more = ["63rd", "answer-1", "verify_failed"]
    for request, expected in ((followed, parts), (retried, parts + more)):
        places = [request.text.index(part) for part in expected]
        assert places == sorted(places)
        assert request.text.count("The first part.") == 1 and REPLAY not in request.text
    assert (len(followed.tool_results), len(retried.tool_results)) == (1, 2)
    assert set(followed.tools) == set(ran.tools)
    assert workspace_in(ran) not in followed.text and workspace_in(followed) != workspace_in(ran)
    usage = reply["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (6 * INPUT_TOKENS, 6 * OUTPUT_TOKENS)

    assert [path.stat().st_mode & 0o777 for path in conversations(scratch)] == [0o600] * 3
    assert KEY not in ran.text and "[masked:" in ran.text and "[masked:" in followed.text
    (scratch.home / "left-about").unlink()
    for folder in (scratch.state, scratch.home):
        assert not [name for name, (_, data) in contents(folder).items() if KEY.encode() in data]
    assert not [name for name, (_, data) in contents(scratch.home).items() if b"answer-0" in data]
    return reply


@pytest.mark.parametrize("preset", PRESETS)
def test_a_cli_resumes_in_another_workspace(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    scratch.add_agent(preset, model)

    reply = check_three_turns(scratch, model, preset)

    if preset == "claude":
        cost = 6 * (INPUT_TOKENS * 3 + OUTPUT_TOKENS * 15) / 1e6
        assert reply["usage"]["cost_usd"] == pytest.approx(cost)


def test_the_built_in_agent_resumes(agent: Builtin, scratch: Scratch, model: MockModel) -> None:
    agent.configure(limits={"attempts": 2})
    check_three_turns(scratch, model, "builtin")


@pytest.mark.parametrize("preset", ["claude", "codex"])
def test_a_conversation_that_the_cli_cannot_read_is_replayed(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    scratch.add_agent(preset, model)
    with scratch.serve() as server:
        server.run(items=["The first part."])
    [path] = conversations(scratch)
    stored = json.loads(path.read_text())
    stored["files"] = {name: [{"of": "another version"}] for name in stored["files"]}
    path.write_text(json.dumps(stored))

    reply = follow_up(scratch)

    [row] = results(reply)
    assert (row["status"], row["attempts"]) == ("completed", 2), reply
    assert "could not be resumed" in " ".join(reply["warnings"])
    assert [REPLAY in request.text for request in model.requests] == [False, True]


@pytest.mark.parametrize("cause", ["torn", "too large", "another model", "refused"])
def test_what_cannot_be_resumed_is_replayed(scratch: Scratch, model: MockModel, cause: str) -> None:
    def behave(request: Request) -> Reply:
        is_resumed = len(request.body["messages"]) > 2
        if is_resumed and cause == "refused":
            return HttpError(400, "That history is not valid")
        if cause == "too large" and REPLAY not in request.text and len(model.requests) < 4:
            return shell_call("builtin", "x" * (6 << 20))
        return "done"

    model.behaviour = behave
    Builtin(scratch, model, "openai").configure()
    with scratch.serve() as server:
        assert server.run(items=["The first part."])["completed"] == 1
    if cause == "torn":
        conversations(scratch)[0].write_text('{"speaker":')
    other = {"model": "other"} if cause == "another model" else {}

    with scratch.serve() as server:
        reply = server.run(run_id="last", action="continue", task="More.", **other)

    assert reply["completed"] == 1, reply
    [_, asked] = model.requests[-1].body["messages"]
    assert re.match(f"The first part.*{REPLAY}\ndone.*More", asked["content"], re.DOTALL)
