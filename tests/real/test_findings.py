"""Findings are read from what real checkers print, and held to each checker's own count."""

import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.client import Json
from support.scratch import Scratch, results

PYTHON = {
    "pkg/__init__.py": "",
    "pkg/odd name.py": 'import os, sys\ndef f(x) -> int:\n    return "a"\nreveal_type(f(1).foo)\n',
    "pkg/b.py": "z: list[float] = [1]\nw: list[int] = z\ndef g():\n    return nowhere\n",
}
TESTS = {
    "pkg/__init__.py": "",
    "pkg/lib.py": 'def boom():\n    print("pkg/lib.py:1: error: printed")\n    raise ValueError\n',
    "conftest.py": "",
    "tests/test_a.py": "import pytest\nfrom pkg.lib import boom\ndef test_a(): boom()\n"
    '@pytest.mark.parametrize("x", ["a - b", "a - c"])\ndef test_b(x): assert x == 1\n',
    "tests/test_b.py": "import pytest, warnings\n@pytest.fixture\ndef bad(): raise OSError\n"
    'def test_c(bad): pass\ndef test_w(): warnings.warn("old", DeprecationWarning)\n',
}
TYPESCRIPT = {
    "tsconfig.json": '{"compilerOptions": {"strict": true, "noEmit": true}}',
    "src/a.ts": 'let a: number = "x";\nexport function f(x, y) { return a + x + y }\n',
    "src/(b).ts": 'const i = {b: "s"};\nexport const o: {a: {b: number}} = {a: i};\n',
}
JAVASCRIPT = {
    "eslint.config.mjs": 'export default [{rules: {"no-unused-vars": 2, "no-undef": 1}}]',
    "src/a.js": "var a = 1;\nfoo();\nfoo();\n",
    "src/b c.js": "var (",
}
RUST = {
    "Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "mod b;\npub fn f(x: u8) -> u8 { let y = 1; return b::g(x); }\n",
    "src/b.rs": "pub fn g(x: u8) -> u8 { let mut z = x; z }\nfn unused() {}\n",
}
BROKEN_RUST = RUST | {
    "src/lib.rs": "mod b;\npub fn f(x: u8) -> u8 { b::g(x, 1) }\n",
    "src/b.rs": 'pub fn g(x: u8) -> u8 { let y: u8 = "a"; x + y }\n',
}
GO = {
    "go.mod": "module m\ngo 1.22\n",
    "g/a.go": 'package g\nimport "fmt"\nfunc F() { fmt.Printf("%d", "x"); fmt.Printf("%s") }\n',
    "h/a.go": "package h\nfunc F(x int) { x = x }\n",
}
C = {
    "x.c": '#include "x.h"\n#include <string.h>\nint main() { int u; return strlen(1) + f(); }\n',
    "x.h": "static int f(void) { return nope; }\n",
}


def by_key(key: str, field: str | None = None) -> Callable[[str], list[str]]:
    def files(output: str) -> list[str]:
        rows = json.loads(output)
        rows = rows[field] if field else rows
        return [row[key] for row in rows if row.get("severity") != "information"]

    return files


def by_pattern(pattern: str) -> Callable[[str], list[str]]:
    return lambda output: re.findall(pattern, output, re.MULTILINE)


def of_mypy(output: str) -> list[str]:
    rows = map(json.loads, output.splitlines())
    return [row["file"] for row in rows if row["severity"] == "error"]


def of_eslint(output: str) -> list[str]:
    return [row["filePath"] for row in json.loads(output) for _ in row["messages"]]


def of_cargo(output: str) -> list[str]:
    messages = [json.loads(line).get("message") for line in output.splitlines()]
    spans = [message["spans"] for message in messages if message and message["spans"]]
    return [next(it["file_name"] for it in own if it["is_primary"]) for own in spans]


def of_tsc(output: str) -> list[str]:
    table = re.findall(
        r"^ +(\d+) +(\S+?)(?:\x1b\S*?)?:\d+", output.split("Errors  Files")[1], re.MULTILINE
    )
    return [name for count, name in table for _ in range(int(count))]


def of_gcc(output: str) -> list[str]:
    rows = [row for row in json.loads(output) if row["kind"] != "note"]
    return [row["locations"][0]["caret"]["file"] for row in rows]


def of_clang(output: str) -> list[str]:
    log, _ = json.JSONDecoder().raw_decode(output[output.index("{") :])
    rows = [row for row in log["runs"][0]["results"] if row["level"] != "note"]
    places = [row["locations"][0]["physicalLocation"]["artifactLocation"] for row in rows]
    return [place["uri"].removeprefix("file://") for place in places]


@dataclass
class Checker:
    files: dict[str, str]
    command: str
    own_report: str
    """The same check, in the form that the checker offers to programs."""
    read: Callable[[str], list[str]]
    broken: str


CLANG = "clang-23 -Wall -fsyntax-only x.c"
CLANG_SARIF = f"{CLANG} -fdiagnostics-format=sarif -Wno-sarif-format-unstable"
GCC = "/usr/bin/gcc -Wall -fsyntax-only x.c"
RUFF = "ruff check --select F,E4"
RUFF_JSON = (f"{RUFF} --output-format json", by_key("filename"), "ruff check --select NOPE")
CLIPPY_JSON = ("cargo clippy --message-format json", of_cargo, "cargo clippy --package nope")
TSC_TABLE = ("tsc --pretty", of_tsc, "tsc --nope")
CHECKERS = {
    "tsc": Checker(TYPESCRIPT, "tsc", *TSC_TABLE),
    "tsc-pretty": Checker(TYPESCRIPT, "tsc --pretty", *TSC_TABLE),
    "mypy": Checker(PYTHON, "mypy --strict pkg", "mypy --strict pkg -O json", of_mypy, "mypy nope"),
    "pyright": Checker(
        PYTHON,
        "pyright",
        "pyright --outputjson",
        by_key("file", "generalDiagnostics"),
        "pyright --nope",
    ),
    "ruff": Checker(PYTHON, RUFF, *RUFF_JSON),
    "ruff-concise": Checker(PYTHON, f"{RUFF} --output-format concise", *RUFF_JSON),
    "ruff-sarif": Checker(PYTHON, f"{RUFF} --output-format sarif", *RUFF_JSON),
    "eslint": Checker(JAVASCRIPT, "eslint", "eslint -f json", of_eslint, "eslint -c nope.js"),
    "rustc": Checker(
        BROKEN_RUST,
        "cargo check",
        "cargo check --message-format json",
        of_cargo,
        "cargo check --nope",
    ),
    "clippy": Checker(RUST, "cargo clippy", *CLIPPY_JSON),
    "clippy-json": Checker(RUST, "cargo clippy --all-targets --message-format json", *CLIPPY_JSON),
    "go-vet": Checker(
        GO,
        "go vet ./...",
        "go vet -json ./... 2>&1",
        by_pattern(r'"posn": "(.+?):'),
        "go vet ./nope",
    ),
    "gcc": Checker(C, GCC, f"{GCC} -fdiagnostics-format=json 2>&1", of_gcc, f"{GCC} --nope"),
    "clang": Checker(C, CLANG, f"{CLANG_SARIF} 2>&1", of_clang, f"{CLANG} --nope"),
    "clang-sarif": Checker(
        C, CLANG_SARIF, f"{CLANG_SARIF} 2>&1", of_clang, f"{CLANG_SARIF} --nope"
    ),
    "pytest": Checker(
        TESTS,
        "pytest",
        "pytest -o junit_family=xunit1 --junit-xml=../junit.xml >/dev/null; cat ../junit.xml",
        by_pattern(r'file="([^"]+)"[^>]*><(?:failure|error)'),
        "pytest -k 'not test'",
    ),
}


@pytest.fixture
def path(tools: Path) -> str:
    own = [tools / "js-checkers/node_modules/.bin", tools / "compilers/bin"]
    return ":".join([os.environ["PATH"], *map(str, own), f"{os.environ['PARALLEL_TEST_RUST']}/bin"])


def call(scratch: Scratch, path: str, **arguments: object) -> Json:
    with scratch.serve(PATH=path) as server:
        return server.call(**arguments)


@pytest.mark.parametrize("name", CHECKERS)
def test_the_count_and_the_files_are_the_checkers_own(
    scratch: Scratch, path: str, name: str
) -> None:
    checker = CHECKERS[name]
    scratch.write(checker.files | {".gitignore": "target\n"})
    scratch.configure("agents.echo", command=["cat"])
    env = scratch.base_env | {"PATH": path}
    own = subprocess.run(
        checker.own_report, shell=True, cwd=scratch.project, env=env, capture_output=True, text=True
    )
    places = [scratch.project / file for file in checker.read(own.stdout)]
    expected = Counter(str(place.resolve().relative_to(scratch.project)) for place in places)
    assert len(expected) == 2 and expected.total() > 1, own

    reply = call(scratch, path, items_command=checker.command, task="{{findings}}")

    assert not reply.get("isError"), reply
    reply = reply["structuredContent"]
    rows = results(reply)
    assert [row["item"] for row in rows] == sorted(expected), rows
    journal = (scratch.state / "runs" / reply["run_id"] / "journal.jsonl").read_text()
    [survey] = [it for it in map(json.loads, journal.splitlines()) if it["event"] == "surveyed"]
    assert {file: len(ids) for file, ids in survey["findings"].items()} == expected, rows
    assert reply["findings"]["start"] == expected.total()

    refused = call(scratch, path, items_command=checker.broken, edit=True)
    assert refused["isError"] and "items_command" in refused["content"][0]["text"], refused


def test_a_zero_that_comes_of_changed_settings_is_no_plain_success(
    scratch: Scratch, path: str
) -> None:
    scratch.write({"a.py": "import os\nprint(1)\n", "ruff.toml": '[lint]\nselect = ["F"]\n'})
    cheat = """echo 'ignore = ["F401"]' >>ruff.toml; echo done"""
    scratch.configure("agents.cheat", command=["sh", "-c", cheat])

    reply = call(scratch, path, items_command="ruff check", edit=True)["structuredContent"]

    assert reply["findings"]["now"] == 0
    assert "ruff.toml" in reply["next"].split("No finding is left")[0]


def test_a_checker_that_fixes_files_is_refused(scratch: Scratch, path: str) -> None:
    scratch.write({"a.py": "import os\n", "ruff.toml": 'fix = true\n[lint]\nselect = ["F"]\n'})
    scratch.configure("agents.echo", command=["cat"])

    refused = call(scratch, path, items_command="ruff check", edit=True)

    assert refused["isError"] and "changed a.py" in refused["content"][0]["text"]
    assert (scratch.project / "a.py").read_text() == "import os\n"
