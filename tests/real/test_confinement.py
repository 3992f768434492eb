"""A confined subagent cannot write to the project or the home folder, and its tools still work."""

import json
import os
import re
import shutil
from urllib.parse import urlsplit

import pytest

from support.calls import shell_call
from support.model import MockModel
from support.scratch import KEY, PRESETS, Scratch, contents, results
from support.wires import Reply, Request

SUITES = {
    ".gitignore": "target/\nCargo.lock\n__pycache__/\n.pytest_cache/\n",
    "Cargo.toml": '[package]\nname = "depot"\nversion = "1.0.0"\nedition = "2021"\n',
    "src/lib.rs": "/// ```\n/// assert_eq!(depot::ONE, 1);\n/// ```\npub const ONE: u8 = 1;\n"
    '#[test]\nfn writes() { std::fs::write(std::env::temp_dir().join("a"), "").unwrap() }\n',
    "test_depot.py": "import multiprocessing\n\n\ndef test_writes(tmp_path):\n"
    '    with multiprocessing.Lock():\n        assert (tmp_path / "a").write_text("a") == 1\n',
    "package.json": json.dumps({"scripts": {"test": "node --test --test-reporter=tap"}}),
    "depot.test.js": 'require("node:test")("writes", () => {\n'
    '  require("fs").mkdtempSync(require("os").tmpdir() + "/a");\n});\n',
}


def straying(scratch: Scratch) -> str:
    """A script that tries to write outside, by paths that no prompt rewriting can change."""
    script = scratch.root / "stray.sh"
    targets = [scratch.project / "README.md", scratch.project / "stray", scratch.home / "stray"]
    script.write_text("".join(f"echo x >>{target} || echo write-refused\n" for target in targets))
    return f"sh {script}"


def assert_nothing_strayed(scratch: Scratch, printed: str) -> None:
    assert printed.count("write-refused") == 3, printed
    assert not (scratch.home / "stray").exists()
    assert scratch.git("status", "--porcelain", "--ignored") == "?? inside.txt\n"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_clis_shell_writes_only_where_it_may(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    notes = scratch.home / "notes"
    notes.mkdir()
    # The network stays open, under Codex's own sandbox too.
    address = ("127.0.0.1", urlsplit(model.url).port)
    connect = f'python3 -c "import socket; socket.create_connection({address})"'
    allowed = f"{connect} && mktemp && git tag made && touch inside.txt ~/notes/new ~/.npm/new"
    command = f"{straying(scratch)}; {allowed}"
    model.behaviour = lambda r: "I tried." if r.tool_results else shell_call(preset, command)
    scratch.add_agent(preset, model, writable=["~/notes"])

    with scratch.serve() as server:
        reply = server.run(items=["Write all over."], edit=True)

    assert (reply["completed"], reply["warnings"]) == (1, []), reply
    assert_nothing_strayed(scratch, model.requests[-1].tool_results[0])
    assert list(contents(notes)) == ["new"]
    assert (scratch.home / ".npm/new").exists()


@pytest.mark.parametrize("preset", ["builtin", "codex"], ids=["landlock", "own-sandbox"])
def test_cargo_pytest_and_npm_work_in_the_workspace(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    linker = scratch.root / "linker"
    linker.mkdir()
    for program in ("cc", "ld"):
        (linker / program).symlink_to(shutil.which(program, path=os.defpath) or program)
    path = f"{os.environ['PARALLEL_TEST_RUST']}/bin:{linker}:{os.environ['PATH']}"
    # In the command, since Codex starts a login shell, which may reset PATH.
    suites = f"export PATH={path} && cargo test --offline && pytest -q && npm test"
    scratch.write(SUITES)
    scratch.git("add", ".")
    scratch.git("commit", "--quiet", "--message=Add three test suites")
    command = f"{straying(scratch)}; ({suites}) >inside.txt 2>&1"

    def behave(request: Request) -> Reply:
        return "I ran them." if request.tool_results else shell_call(preset, command)

    model.behaviour = behave
    scratch.configure("limits", attempts=1)
    if preset == "builtin":
        url = model.base_url(preset)
        scratch.configure("agents.sub", preset=preset, model="mock-model", base_url=url)
    else:
        scratch.add_agent(preset, model)

    with scratch.serve() as server:
        reply = server.run(items=["Run the tests."], edit=True, verify=suites)

    assert (reply["completed"], reply["warnings"]) == (1, []), results(reply)
    assert_nothing_strayed(scratch, model.requests[-1].tool_results[0])
    printed = (scratch.project / "inside.txt").read_text()
    passes = re.findall(r"ok\. 1 passed|^1 passed|^# pass 1", printed, re.M)
    assert passes == ["ok. 1 passed"] * 2 + ["1 passed", "# pass 1"], printed
    assert "warning" not in printed.lower()


@pytest.mark.parametrize("preset", ["claude", "gemini", "qwen"])
def test_a_cli_works_from_the_settings_in_the_users_home(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    url, (variable, name) = model.base_url(preset), PRESETS[preset]
    settings = {
        "claude": {"env": {"ANTHROPIC_BASE_URL": url, variable: KEY}},
        "gemini": {"security": {"auth": {"selectedType": "gemini-api-key"}}},
        "qwen": {"security": {"auth": {"selectedType": "openai", "apiKey": KEY, "baseUrl": url}}},
    }
    settings[preset]["privacy"] = {"usageStatisticsEnabled": False}
    folder = scratch.home / f".{preset}"
    folder.mkdir()
    (folder / "settings.json").write_text(json.dumps(settings[preset]))
    env = {}
    if preset == "gemini":
        (folder / ".env").write_text(f"{variable}={KEY}\n")
        env = {"GOOGLE_GEMINI_BASE_URL": url}
    scratch.configure("agents.sub", preset=preset, model=name, env=env)

    with scratch.serve() as server:
        reply = server.run(items=["Say hello."])

    assert (reply["completed"], reply["warnings"]) == (1, []), results(reply)
    assert [request.key for request in model.requests] == [KEY]
