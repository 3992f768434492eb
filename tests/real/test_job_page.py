"""The experiment on the jobs page, against a mock model that never calls the tool."""

import subprocess
from pathlib import Path

from support.model import MockModel
from support.scratch import Scratch

PAGE = Path(__file__).parents[2] / "docs" / "jobs.md"


def test_the_experiment_runs_as_typed(scratch: Scratch, model: MockModel) -> None:
    script = PAGE.read_text().split("```sh\n")[1].split("```")[0]
    script = script.replace("http://127.0.0.1:8080/v1", model.base_url("builtin"))
    script = script.replace("parallel-subagents", str(scratch.binary))

    printed = subprocess.check_output(
        ["sh", "-ec", script], cwd=scratch.outbox, env=scratch.base_env, text=True
    )

    assert all(word in printed for word in ("default", "none", "Fisher")), printed
    assert len((scratch.outbox / "plan.jsonl").read_text().splitlines()) == 40
    assert (scratch.outbox / "report.html").exists()
