#!/usr/bin/env python3
"""Measure how the time and memory of reading a workbook grow with its rows.

A pilot of one item reads and stores every row of six cells. Needs openpyxl, which
.ci/install-agents installs. Exits 1 if a target is missed.
"""

from __future__ import annotations

import datetime
import importlib
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness

FEW, MANY = 10_000, 100_000
MAX_GROWTH = 12
MAX_MEGABYTES = 200
CONFIG = "[agents.echo]\ncommand = ['/bin/cat']\n"


def write_workbook(path: Path, rows: int) -> None:
    book = importlib.import_module("openpyxl").Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["id", "customer", "date", "amount", "urgent", "text"])
    for row in range(rows):
        date = datetime.date(2026, 1, 1) + datetime.timedelta(row % 365)
        text = f"Order {row} arrived late, and the box was open. Please send another."
        sheet.append([row, f"Customer {row % 977}", date, row / 8, row % 3 == 0, text])
    book.save(path)


def measure(binary: Path, workbook: Path, rows: int) -> tuple[float, float]:
    """The seconds to the reply, and the server's peak memory in megabytes."""
    with harness.serve(binary, CONFIG) as client:
        (client.project / "rows.xlsx").write_bytes(workbook.read_bytes())
        start = time.perf_counter()
        reply = client.call({"task": "{{text}}", "items_file": "rows.xlsx", "only": [0]})
        seconds = time.perf_counter() - start
        if reply["total"] != rows:
            raise harness.BenchmarkError(f"not every row was read: {reply}")
        status = Path(f"/proc/{client.server_pid}/status").read_text()
        return seconds, int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


def main() -> int:
    parser = harness.argument_parser(__doc__)
    parser.set_defaults(repetitions=3)
    options = parser.parse_args()
    seconds, megabytes = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for rows in (FEW, MANY):
            path = Path(folder, f"{rows}.xlsx")
            write_workbook(path, rows)
            runs = [measure(options.binary, path, rows) for _ in range(options.repetitions)]
            seconds[rows] = statistics.median(run[0] for run in runs)
            megabytes[rows] = max(run[1] for run in runs)
            print(f"{rows:,} rows: {seconds[rows]:.2f} s, {megabytes[rows]:.0f} MB")
    growth = seconds[MANY] / seconds[FEW]
    print(f"Growth: {growth:.1f}x (target: at most {MAX_GROWTH}x, and {MAX_MEGABYTES} MB)")
    return 0 if growth <= MAX_GROWTH and megabytes[MANY] < MAX_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
