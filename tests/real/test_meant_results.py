"""A way out of a forced schema, files that keep their form, and the reads that `refresh` knows."""

import json

import pytest

from support.builtin import SCHEMA, Builtin, one_api
from support.model import MockModel
from support.scratch import Scratch, results
from support.wires import Reply, Request, ToolCall

SCHEMA_TOOLS = {"claude": "StructuredOutput", "qwen": "structured_output"}
READS = {
    "builtin": ("read", "path"),
    "claude": ("Read", "file_path"),
    "gemini": ("read_file", "file_path"),
    "opencode": ("read", "filePath"),
    "qwen": ("read_file", "file_path"),
}


@one_api
@pytest.mark.parametrize(
    "replies",
    [
        ["I cannot read this PDF: it is binary."],
        ["It is binary.", '{"cannot_do": "This PDF is binary.", "kilos": 0}'],
    ],
    ids=["at-once", "in-the-repair"],
)
def test_a_repair_invents_no_result(agent: Builtin, replies: list[str]) -> None:
    agent.configure({"attempts": 2})

    result = agent.run(*replies, result_schema=SCHEMA)

    assert result["reason"] == "cannot_do" and "is binary" in result["detail"], result
    assert len(agent.model.requests) == len(replies)


@pytest.mark.parametrize("preset", SCHEMA_TOOLS)
def test_a_clis_schema_tool_takes_the_way_out(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    model.behaviour = lambda _: ToolCall(SCHEMA_TOOLS[preset], {"cannot_do": "Blank.", "kilos": 0})
    scratch.add_agent(preset, model)

    with scratch.serve() as server:
        [row] = results(server.run(items=["Weigh it."], result_schema=json.dumps(SCHEMA)))

    assert (row["reason"], row["detail"]) == ("cannot_do", "Blank.")


@one_api
def test_a_search_finds_a_match_in_a_large_log_or_a_long_line(agent: Builtin) -> None:
    agent.scratch.write(
        {
            "big.log": ("x" * 999 + "\n") * 9000 + "FATAL\n",
            "nul.log": "\0\0\nFATAL\n",
            "wide.log": "x" * 5000 + "FATAL\n",
        }
    )

    _, [told] = agent.use(ToolCall("search", {"pattern": "FATAL"}))

    assert told == f"big.log:9001: FATAL\nnul.log:2: FATAL\nwide.log:1: …{'x' * 100}FATAL\n"


@one_api
def test_an_edit_keeps_what_the_model_was_not_shown(agent: Builtin) -> None:
    french = "Café crème, déjà payé à la fenêtre"
    forms = {
        "crlf": lambda last: f"{french}\r\n{last}\r\n".encode(),
        "mixed": lambda last: f"{french}\n{last}\r\n".encode(),
        "bom": lambda last: f"{french}\n{last}\n".encode("utf-8-sig"),
        "unended": lambda last: f"{french}\r\n{last}".encode(),
        "latin": lambda last: f"{french}\n{last}\n".encode("latin-1"),
        "wide": lambda last: f"{french}\r\n{last}\r\n".encode("utf-16"),
    }
    calls = [ToolCall("read", {"path": "latin-write"})]
    for name, form in forms.items():
        for tool in ["write", "replace"]:
            (agent.scratch.project / f"{name}-{tool}").write_bytes(form("old"))
        calls.append(ToolCall("write", {"path": f"{name}-write", "content": f"{french}\nné\n"}))
        calls.append(ToolCall("replace", {"path": f"{name}-replace", "old": "old", "new": "né"}))
    calls.append(ToolCall("replace", {"path": "latin-replace", "old": "né", "new": "→"}))

    result, told = agent.use(*calls, edit=True)

    assert result["status"] == "completed", result
    assert told[0] == f"1\t{french}\n2\told\n"
    assert "nothing was saved" in told[-1]
    for name, form in forms.items():
        for tool in ["write", "replace"]:
            assert (agent.scratch.project / f"{name}-{tool}").read_bytes() == form("né"), name


@pytest.mark.parametrize("preset", READS)
def test_refresh_knows_what_a_subagent_read(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    tool, argument = READS[preset]

    def behave(request: Request) -> Reply:
        if request.tool_results:
            return "Fine."
        return ToolCall(tool, {argument: str(scratch.project / "rules.md")})

    model.behaviour = behave
    scratch.write({"rules.md": "old\n"})
    if preset == "builtin":
        Builtin(scratch, model, "openai").configure()
    else:
        scratch.add_agent(preset, model)

    with scratch.serve() as server:
        assert server.run(items=["Check it."])["completed"] == 1
        assert server.run(run_id="last", action="refresh")["reused"] == 1
        scratch.write({"rules.md": "new\n"})
        assert server.run(run_id="last", action="refresh")["launched"] == 1
