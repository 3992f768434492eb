"""Compares version numbers."""

import re

VERSION = re.compile(r"([0-9]+)\.([0-9]+)\.([0-9]+)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")


def compare(left: str, right: str) -> int:
    first, second = _rank(left), _rank(right)
    return (first > second) - (first < second)


def _rank(version: str) -> tuple[list[int], bool, list[tuple[int, int, str]]]:
    match = VERSION.fullmatch(version)
    if not match:
        raise ValueError(f"not a version: {version!r}")
    *numbers, prerelease = match.groups()
    labels = prerelease.split(".") if prerelease else []
    ranks = [(0, int(label), "") if label.isdigit() else (1, 0, label) for label in labels]
    return [int(number) for number in numbers], bool(labels), ranks
