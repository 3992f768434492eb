"""`result_schema` goes through each CLI's own flag, and is validated however it comes back."""

import json

import pytest

from support.model import MockModel
from support.schemas import with_way_out
from support.scratch import Scratch
from support.wires import Reply, Request, ToolCall

SCHEMA = {
    "type": "object",
    "properties": {"parcel_count": {"type": "integer"}},
    "required": ["parcel_count"],
    "additionalProperties": False,
}
SCHEMA_TOOLS = {"claude": "StructuredOutput", "qwen": "structured_output"}


@pytest.mark.parametrize("preset", ["claude", "codex", "qwen"])
def test_the_native_form_and_plain_text_both_give_a_result(
    preset: str, scratch: Scratch, model: MockModel
) -> None:
    def behave(request: Request) -> Reply:
        if "in-prose" in request.text:
            return 'Here it is: {"parcel_count": 2}'
        if preset == "codex":
            assert request.body["text"]["format"]["schema"] == with_way_out(SCHEMA)
            return json.dumps({"parcel_count": 1})
        assert SCHEMA_TOOLS[preset] in request.tools, list(request.tools)
        return ToolCall(SCHEMA_TOOLS[preset], {"parcel_count": 1})

    model.behaviour = behave
    scratch.configure("limits", attempts=1)
    scratch.add_agent(preset, model)
    with scratch.serve() as server:
        reply = server.run(items=["natively", "in-prose"], result_schema=json.dumps(SCHEMA))
    results = [item.get("result") for item in reply["items"]]
    assert results == [{"parcel_count": 1}, {"parcel_count": 2}], reply
