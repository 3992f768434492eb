"""The experiment harness with each real CLI as its host.

The mock model calls the tool only when it sees the when-to-use sentence. So these test the
harness, and say nothing of what a real model does.
"""

import json
import subprocess
from pathlib import Path

import pytest

from support.client import Json
from support.fixes import FIXES
from support.hosts import HOST_KEY, TOOL_NAMES
from support.model import MockModel
from support.scratch import KEY, PRESETS, Scratch
from support.wires import INPUT_TOKENS, Reply, Request, ToolCall

PROMPTS = Path(__file__).parents[2] / "prompts"
SENTENCE = (PROMPTS / "when-to-use.md").read_text().strip()
RULE = (PROMPTS / "rules.md").read_text().splitlines()[-1]
CALLED = {"total": 1, "refused": 0, "launched": 2, "completed": 2}
NOT_CALLED = dict.fromkeys(CALLED, 0)
PARCELS = {"items": ["parcel-0", "parcel-1"]}
# This subagent answers only if its key reached it.
WEIGHING = f"""
    tasks = ["parcels"]
    [subagent]
    command = ["sh", "-c", 'case $SCALES_API_KEY in *{KEY[-6:]}) echo weighed; esac']
    credentials.SCALES_API_KEY = {{ env = "SCALES_KEY" }}
"""


def experiment(scratch: Scratch, *arguments: str) -> str:
    done = subprocess.run(
        [scratch.binary, "experiment", *arguments],
        env=scratch.base_env | {"HOST_KEY": HOST_KEY, "SCALES_KEY": KEY},
        cwd=scratch.root,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_trials(
    scratch: Scratch, model: MockModel, host: str, design: str, arguments: Json = PARCELS
) -> dict[str, Json]:
    """Returns the records by variant."""

    def call_on_the_sentence(request: Request) -> Reply:
        if request.tool_results or SENTENCE not in request.tools.get(TOOL_NAMES[host], ""):
            return "All weighed."
        extra = {"security_risk": "LOW"} if host == "openhands" else {}
        return ToolCall(TOOL_NAMES[host], arguments | extra)

    model.behaviour = call_on_the_sentence
    variable, model_name = PRESETS[host]
    (scratch.root / "plan.toml").write_text(f"""
        time_limit = "3m"
        rule_file = [true]
        {design}
        [task.parcels]
        prompt = "Deal with the parcels."
        answer = "All weighed"
        [hosts.{host}]
        model = "{model_name}"
        base_url = "{model.base_url(host)}"
        credentials.{variable} = {{ env = "HOST_KEY" }}
    """)

    experiment(scratch, "run", "plan.toml")

    records = [json.loads(line) for line in (scratch.root / "plan.jsonl").read_text().splitlines()]
    for record in records:
        assert record["status"] == "valid", record
        assert record["host_version"] and record["usage"]["input_tokens"] >= INPUT_TOKENS, record
    assert {request.key for request in model.requests} == {HOST_KEY}
    assert list(scratch.home.iterdir()) == []
    return {record["variant"]: record for record in records}


@pytest.mark.parametrize("host", ["openhands", "opencode", "qwen"])
def test_the_report_shows_a_call_only_with_the_sentence(
    scratch: Scratch, model: MockModel, host: str
) -> None:
    records = run_trials(scratch, model, host, WEIGHING)

    assert (records["default"]["calls"], records["default"]["task_success"]) == (CALLED, True)
    assert (records["none"]["calls"], records["none"]["zero_cause"]) == (NOT_CALLED, "not_called")
    # Both arms were offered the tool and the rule, and only one the sentence.
    first = [r for r in model.requests if TOOL_NAMES[host] in r.tools and not r.tool_results]
    assert sorted(SENTENCE in json.dumps(request.body) for request in first) == [False, True]
    assert all(RULE in request.text for request in first)
    report = json.loads(experiment(scratch, "report", "plan.jsonl", "--json"))
    levels = [{"level": "default", "hits": 1, "n": 1}, {"level": "none", "hits": 0, "n": 1}]
    assert report["comparisons"] == [
        {"factor": "variant", "unit": unit, "levels": levels, "p": 1.0}
        for unit in ("trial", "condition", "host")
    ]


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_host_is_its_own_subagent_by_default(
    scratch: Scratch, model: MockModel, host: str
) -> None:
    records = run_trials(scratch, model, host, 'variants = ["default"]\ntasks = ["parcels"]')

    assert (records["default"]["calls"], records["default"]["task_success"]) == (CALLED, True)
    assert RULE in model.requests[-1].text
    # The subagents share the trial's home, yet none of them started its server.
    log = scratch.root / "plan.trials" / records["default"]["trial_id"] / "calls.jsonl"
    assert log.read_text().count('"server_started"') == 1


def test_the_bundled_modules_pass_only_once_fixed(scratch: Scratch, model: MockModel) -> None:
    fix = f"""
import pathlib
name = input().strip()
path = pathlib.Path(name + ".py")
path.write_text(path.read_text().replace(*{FIXES!r}[name]))
print("fixed")
"""
    design = f'tasks = ["fix-8"]\nsubagent.command = {json.dumps(["python3", "-c", fix])}'

    records = run_trials(scratch, model, "qwen", design, {"items": list(FIXES), "edit": True})

    assert records["default"]["calls"] == CALLED | {"launched": 8, "completed": 8}
    assert records["default"]["tests"] == {"exit_code": 0, "rewritten": []}
    assert records["none"]["tests"] == {"exit_code": 1, "rewritten": []}
