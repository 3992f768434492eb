"""The report's p-values and intervals, against SciPy's."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from scipy.stats import binomtest, fisher_exact

from support.client import Json

Arm = tuple[int, int]
"""Hits, and trials."""


def report(binary: Path, folder: Path, arms: list[Arm]) -> Json:
    """Each arm is a variant, so the report compares every pair."""
    records = (
        {
            "v": 1,
            "trial_id": f"{variant}.{trial}",
            "host": "qwen",
            "task": "fix-8",
            "variant": str(variant),
            "rule_file": False,
            "repetition": trial + 1,
            "status": "valid",
            "calls": {"total": int(trial < hits), "refused": 0, "launched": 0, "completed": 0},
        }
        for variant, (hits, n) in enumerate(arms)
        for trial in range(n)
    )
    path = folder / "records.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return json.loads(subprocess.check_output([binary, "experiment", "report", path, "--json"]))


def random_arms(count: int, largest: int) -> list[Arm]:
    """Their rates are close, so that the p-values do not all vanish."""
    source = random.Random(largest)
    sizes = [source.randint(1, largest) for _ in range(count)]
    return [(sum(source.random() < 0.3 for _ in range(n)), n) for n in sizes]


CASES = {
    "every arm up to 8": [(hits, n) for n in range(1, 9) for hits in range(n + 1)],
    "random up to 200": random_arms(30, 200),
    "random up to 10,000": random_arms(6, 10_000),
    # Equal arms have mirror-image tables, which must tie.
    "totals of 20,000": [(hits, 10_000) for hits in (0, 3, 4_900, 5_000, 5_001, 6_000)],
    "lopsided, of 20,000": [(1, 10), (9, 10), (9_995, 19_990)],
}


@pytest.mark.parametrize("case", CASES)
def test_the_report_agrees_with_scipy(binary: Path, tmp_path: Path, case: str) -> None:
    arms = CASES[case]
    found = report(binary, tmp_path, arms)

    by_trial = [entry for entry in found["comparisons"] if entry["unit"] == "trial"]
    assert len(by_trial) == len(arms) * (len(arms) - 1) // 2
    for comparison in by_trial:
        pair = [arms[int(level["level"])] for level in comparison["levels"]]
        expected = fisher_exact([[hits, n - hits] for hits, n in pair]).pvalue
        assert comparison["p"] == pytest.approx(expected, rel=1e-9, abs=1e-300), pair
    assert len(found["arms"]) == len(arms)
    for arm in found["arms"]:
        expected = binomtest(*arms[int(arm["group"]["variant"])]).proportion_ci(method="wilson")
        assert (arm["called"]["low"], arm["called"]["high"]) == pytest.approx(tuple(expected))
