"""Reads durations such as 1h30m."""

import re

MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
PART = re.compile(r"([0-9]+)(d|h|m|s|ms)")


def parse_duration(text: str) -> int:
    if not re.fullmatch(f"(?:{PART.pattern})+", text):
        raise ValueError(f"not a duration: {text!r}")
    return sum(int(count) * MILLISECONDS[unit] for count, unit in PART.findall(text))
