"""A real agent CLI as the author and as the reviewer, with a mock model behind both."""

import pytest

from support.model import MockModel
from support.scratch import Scratch
from support.wires import Reply, Request, ToolCall

FILES = {
    "shop.py": "def total(prices):\n    raise NotImplementedError\n",
    "test_shop.py": "import shop\n\nassert shop.total([1, 2]) == 3\n",
}
REASON = "It returns a constant, which only fits the test."


def write(body):
    return f"printf 'def total(prices):\\n    return {body}\\n' >shop.py"


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_edit_that_passes_its_test_is_rejected_mended_approved_and_lands(
    scratch: Scratch, model: MockModel, agent: str
) -> None:
    def behave(request: Request) -> Reply:
        if "You are reviewing" in request.text:
            if "+    return 3" in request.text:
                return f'{{"approve": false, "reason": "{REASON}"}}'
            return '{"approve": true, "reason": "It adds the prices."}'
        is_second = REASON in request.text
        # A second attempt resumes the conversation, with the first one's tool call in it.
        if len(request.tool_results) > is_second:
            return "Done."
        command = write("sum(prices)" if is_second else "3")
        if agent == "codex":
            return ToolCall("exec_command", {"cmd": command})
        return ToolCall("Bash", {"command": command})

    scratch.write(FILES)
    model.behaviour = behave
    scratch.add_agent(agent, model)

    with scratch.serve() as server:
        reply = server.run(
            task="Implement {{item}}.",
            items=["total"],
            edit=True,
            verify="python3 -B test_shop.py",
            review="Reject code that only fits the test.",
        )

    [item] = reply["items"]
    assert (item["status"], item["attempts"], item["edits"]) == ("completed", 2, "applied"), reply
    assert item["review"] == {"approve": True, "reason": "It adds the prices."}
    assert (reply["launched"], reply["subagents"]) == (1, 4)
    assert "sum(prices)" in (scratch.project / "shop.py").read_text()
