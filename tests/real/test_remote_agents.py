"""A preset, the relay and confinement all work at the far end of a launcher."""

import threading

import pytest

from support.model import MockModel
from support.scratch import KEY, Scratch
from support.wires import INPUT_TOKENS, OUTPUT_TOKENS, Reply, Request, ToolCall, Verbatim

BEHIND_A_PREFIX = {"launcher": {"command": ["env"]}, "relay": True}


def add_builtin(scratch: Scratch, model: MockModel) -> None:
    scratch.configure(
        "agents.sub",
        preset="builtin",
        model="mock",
        base_url=model.url,
        credentials={"OPENAI_API_KEY": {"env": "TEST_MODEL_KEY"}},
        **BEHIND_A_PREFIX,
    )


@pytest.mark.parametrize("preset", ["builtin", "claude"])
def test_an_edit_comes_back_and_a_write_elsewhere_fails(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    command = f"cp README.md copy.md; echo x >{scratch.home}/stray; env"

    def behave(request: Request) -> Reply:
        tool = "shell" if preset == "builtin" else "Bash"
        return "Copied." if request.tool_results else ToolCall(tool, {"command": command})

    model.behaviour = behave
    if preset == "builtin":
        add_builtin(scratch, model)
    else:
        scratch.add_agent(preset, model, **BEHIND_A_PREFIX)

    with scratch.serve() as server:
        reply = server.run(items=["Copy the README."], edit=True, verify="test -s copy.md")

    assert reply["completed"] == 1 and reply["items"][0]["node"], reply
    assert (scratch.project / "copy.md").read_text() == "A project for a test.\n"
    assert not (scratch.home / "stray").exists()
    [printed] = model.requests[-1].tool_results
    assert "Permission denied" in printed and "PARALLEL_RUN_ID=" in printed and KEY not in printed
    assert {request.key for request in model.requests} == {KEY}


def test_the_budget_stops_an_item_and_keeps_the_finished_one(
    scratch: Scratch, model: MockModel
) -> None:
    both_asked, first_ended = threading.Barrier(2, timeout=60), threading.Event()

    def behave(request: Request) -> Reply:
        # It goes first, and leaves room for the other two at once.
        if "a-cheap-item" in request.text:
            choice = {"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 1, "completion_tokens": 1}
            return Verbatim({"choices": [choice], "usage": usage})
        if not request.tool_results:
            both_asked.wait()
        if "parcel-0" in request.text:
            return "Done."
        assert first_ended.wait(60)
        return ToolCall("list", {})

    model.behaviour = behave
    turn = INPUT_TOKENS + OUTPUT_TOKENS
    scratch.configure("limits", max_tokens=turn)
    add_builtin(scratch, model)

    with scratch.serve(PARALLEL_WAIT="0.2") as server:
        reply = server.run(items=["a-cheap-item", "parcel-0", "parcel-1"])
        while reply["state"] == "running":
            if reply["completed"] == 2:
                first_ended.set()
            reply = server.run(run_id=reply["run_id"])

    assert (reply["stop_reason"], reply["completed"], reply["cancelled"]) == ("budget", 2, 1), reply
    assert reply["usage"]["input_tokens"] + reply["usage"]["output_tokens"] == 2 * turn + 2
