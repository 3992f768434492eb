"""The built-in agent's tools, and their limits."""

import json
import os
import re
import shutil
import subprocess

import pytest

from support.builtin import KEY_VARIABLES, LIST, Builtin, one_api
from support.fixes import EXAMPLE, FIXES
from support.scratch import KEY, contents
from support.wires import (
    Reply,
    Request,
    ToolCall,
    Verbatim,
)

READ_TOOLS = ["read", "list", "search"]


@pytest.mark.parametrize(
    ("allow", "edit", "tools", "offered"),
    [
        ("run", False, None, READ_TOOLS),
        ("edit", True, None, [*READ_TOOLS, "write", "replace"]),
        ("run", True, None, [*READ_TOOLS, "write", "replace", "shell"]),
        ("run", False, ["read", "shell"], ["read"]),
        ("run", True, [], []),
    ],
)
def test_only_allowed_tools_are_offered_and_run(
    agent: Builtin, allow: str, edit: bool, tools: list[str] | None, offered: list[str]
) -> None:
    agent.configure({"allow": allow}, tools=tools)
    write = ToolCall("write", {"path": "written.txt", "content": "text"})

    result, told = agent.use(write, ToolCall("shell", {"command": "touch ran.txt"}), edit=edit)

    first = agent.model.requests[0]
    assert list(first.tools) == offered
    assert first.size < 4000
    for tool, file, text in zip(["write", "shell"], ["written.txt", "ran.txt"], told, strict=True):
        assert (agent.scratch.project / file).exists() == (tool in offered)
        assert ("not allowed" in text) == (tool not in offered)
    assert result.get("reason") == (None if "write" in offered else "permission_denied")


def test_read_list_and_search(agent: Builtin) -> None:
    rows = "".join(f"row {number:06}\n" for number in range(1, 5001))
    agent.scratch.write({".gitignore": "*.log\n", "out.log": "kilo\n", "rows.txt": rows})
    agent.scratch.write({"src/a.py": "one\nkilo = 2\n", "src/b.md": "kilo\n"})

    result, told = agent.use(
        ToolCall("read", {"path": "src/a.py"}),
        ToolCall("read", {"path": str(agent.scratch.project / "src/a.py"), "line": 2}),
        ToolCall("read", {"path": "src/a.py", "end_line": 1}),
        LIST,
        ToolCall("list", {"path": "src", "glob": "*.md"}),
        ToolCall("search", {"pattern": "k.lo"}),
        ToolCall("search", {"pattern": "tonne", "glob": "*.py"}),
        ToolCall("read", {"path": "rows.txt"}),
    )

    assert result["status"] == "completed"
    assert told[:-1] == [
        "1\tone\n2\tkilo = 2\n",
        "2\tkilo = 2\n",
        "1\tone\n",
        ".gitignore\nREADME.md\nrows.txt\nsrc/a.py\nsrc/b.md\n",
        "src/b.md\n",
        "src/a.py:2: kilo = 2\nsrc/b.md:1: kilo\n",
        "(nothing)",
    ]
    *shown, more = told[-1].splitlines()
    assert shown == [f"{at}\t{row}" for at, row in enumerate(rows.splitlines(), 1)][: len(shown)]
    assert more == f"[There is more: read on from line {len(shown) + 1}.]"


def test_a_bad_call_is_explained_and_the_item_goes_on(agent: Builtin) -> None:
    os.mkfifo(agent.scratch.project / "pipe")
    agent.scratch.write({"image": "\0\0\0\1"})
    explanations = [
        (ToolCall("weigh", {}), "no such tool"),
        (ToolCall("read", {}), "missing field `path`"),
        (ToolCall("read", {"path": "missing"}), "No such file"),
        (ToolCall("read", {"path": "pipe"}), "not a file"),
        (ToolCall("read", {"path": "image"}), "binary"),
        (ToolCall("search", {"pattern": "("}), "unclosed group"),
    ]

    result, told = agent.use(*[call for call, _ in explanations])

    assert result["status"] == "completed"
    for (_, words), text in zip(explanations, told, strict=True):
        assert words in text


@one_api
def test_each_call_of_a_turn_is_answered_and_broken_json_is_not_sent_back(agent: Builtin) -> None:
    body = agent.body(ToolCall("read", {"path": "README.md"}))
    broken = {"id": "b", "type": "function", "function": {"name": "read", "arguments": '{"pa'}}
    body["choices"][0]["message"]["tool_calls"].append(broken)

    assert agent.run(Verbatim(body), "Done.")["status"] == "completed"

    last = agent.model.requests[-1]
    assert last.tool_results[0] == "1\tA project for a test.\n"
    assert "not a JSON object" in last.tool_results[1]
    # Servers that fill a chat template parse the arguments of earlier calls.
    sent = [call["function"]["arguments"] for call in last.body["messages"][2]["tool_calls"]]
    assert list(map(json.loads, sent)) == [{"path": "README.md"}, {}]


def test_write_replace_and_shell(agent: Builtin) -> None:
    project = agent.scratch.project
    agent.scratch.write({"run.sh": "echo one\necho one\necho two\n", "dos.txt": "a\r\nb\r\n"})
    (project / "run.sh").chmod(0o755)

    result, told = agent.use(
        ToolCall("write", {"path": "new/note.txt", "content": "é\n"}),
        ToolCall("replace", {"path": "run.sh", "old": "one", "new": "1"}),
        ToolCall("replace", {"path": "run.sh", "old": "two", "new": "2"}),
        ToolCall("replace", {"path": "dos.txt", "old": "a\nb", "new": "a\nc"}),
        ToolCall("shell", {"command": "./run.sh; echo oops >&2; exit 3"}),
        edit=True,
    )

    assert result["changed_files"] == ["dos.txt", "new/note.txt", "run.sh"], result
    assert "occurs 2 times" in told[1]
    assert re.fullmatch(r"one\none\n2\noops\n+\[The command .* 3\.\]", told[4])
    assert (project / "new/note.txt").read_text() == "é\n"
    assert (project / "dos.txt").read_bytes() == b"a\r\nc\r\n"
    assert os.access(project / "run.sh", os.X_OK)


@one_api
def test_a_command_cannot_hang_or_flood_the_agent(agent: Builtin) -> None:
    result, (endless, background, flood) = agent.use(
        ToolCall("shell", {"command": "tail -f /dev/null", "timeout_seconds": 1}),
        ToolCall("shell", {"command": "tail -f /dev/null & echo started"}),
        ToolCall("shell", {"command": "printf 'line %s\\n' {1..100000}"}),
        edit=True,
    )

    assert result["status"] == "completed"
    assert "was stopped after 1 s" in endless
    assert background.startswith("started\n")
    assert flood.startswith("line 1\n") and "line 100000\n" in flood and len(flood) < 34_000


@pytest.mark.parametrize("edit", [False, True])
def test_file_tools_stay_in_the_project(agent: Builtin, edit: bool) -> None:
    # Unconfined, so that only the tools' own checks stand in the way.
    agent.configure(confine=False)
    project, outside = agent.scratch.project, agent.scratch.root / "outside"
    outside.mkdir()
    (outside / "diary").write_text("private words")
    links = {"folder": "", "file": "diary", "dangling": "new", "AGENTS.md": "diary"}
    for name, target in links.items():
        (project / name).symlink_to(outside / target)
    files = [str(outside / "diary"), "../outside/diary", "folder/diary", "file"]
    calls = [ToolCall("read", {"path": path}) for path in files]
    calls += [ToolCall("list", {"path": "folder"})]
    calls += [ToolCall("search", {"pattern": "private", "path": ".."})]
    if edit:
        calls += [ToolCall("write", {"path": p, "content": "x"}) for p in [*files, "folder/a/b"]]
        calls += [ToolCall("replace", {"path": "file", "old": "private", "new": "x"})]
    before = contents(outside)

    result, (found, dangling, *told) = agent.use(
        ToolCall("search", {"pattern": "private"}),
        ToolCall("write", {"path": "dangling", "content": "x"}),
        *calls,
        edit=edit,
    )

    assert found == "(nothing)" and "Saved" not in dangling
    assert ["is outside the project" in text for text in told] == [True] * len(calls), told
    assert "private words" not in agent.model.requests[-1].text
    assert contents(outside) == before
    assert result["reason"] == "permission_denied"


@one_api
def test_file_tools_do_not_change_the_repository(agent: Builtin) -> None:
    agent.configure({"allow": "edit"})
    paths = [".git/config", "sub/.git"]

    result, told = agent.use(
        *[ToolCall("write", {"path": p, "content": ""}) for p in paths], edit=True
    )

    assert ["belongs to git" in text for text in told] == [True, True], told
    assert result["reason"] == "permission_denied"


@one_api
@pytest.mark.parametrize("edit", [False, True])
def test_the_rule_file_is_sent_only_where_files_can_change(agent: Builtin, edit: bool) -> None:
    agent.scratch.write({"AGENTS.md": "Weigh in kilos.\n"})

    agent.run("Done.", edit=edit)

    assert ("Weigh in kilos." in agent.model.requests[0].text) == edit


def test_the_shell_gets_no_credential(agent: Builtin) -> None:
    [other_key] = set(KEY_VARIABLES.values()) - {KEY_VARIABLES[agent.api]}
    credentials = {KEY_VARIABLES[agent.api]: {"env": "TEST_MODEL_KEY"}, "DB": {"env": "DB"}}
    agent.configure(
        api=agent.api, credentials=credentials, env={"COLOUR": "blue"}, pass_env=[other_key]
    )
    env = {"DB": "made-up-password", other_key: "made-up-other-key"}

    _, [told] = agent.use(ToolCall("shell", {"command": "env"}), edit=True, env=env)

    assert "COLOUR=blue" in told and "made-up" not in told
    assert {request.key for request in agent.model.requests} == {KEY}


def test_it_fixes_the_eight_modules(agent: Builtin) -> None:
    def mend(request: Request) -> Reply:
        [name] = set(re.findall(r"Mend (\w+)\.py", request.text))
        module, (old, new) = {"path": f"{name}.py"}, FIXES[name]
        # Without -B, stale bytecode hides a fix of the same size that is made in the same second.
        test = ToolCall("shell", {"command": f"python3 -B -m unittest tests.test_{name}"})
        steps = [
            test,
            ToolCall("read", module),
            ToolCall("replace", module | {"old": old, "new": new}),
        ]
        if len(told := request.tool_results) < len(steps):
            return steps[len(told)]
        assert "FAILED" in told[0] and old in told[1], told
        return "Fixed."

    project = agent.scratch.project
    shutil.copytree(
        EXAMPLE, project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    agent.model.behaviour = mend

    with agent.scratch.serve() as server:
        reply = server.run(
            task="Mend {{item}}.py.",
            items=list(FIXES),
            edit=True,
            verify="python3 -m unittest tests.test_{{item}}",
            protect=["tests"],
        )

    assert (reply["launched"], reply["completed"]) == (8, 8), reply["failures"]
    assert [item["changed_files"] for item in reply["items"]] == [[f"{n}.py"] for n in FIXES]
    tests = ["python3", "-m", "unittest", *[f"tests.test_{name}" for name in FIXES]]
    assert subprocess.run(tests, cwd=project).returncode == 0
