"""Breaks text into lines."""


def wrap(text: str, width: int) -> list[str]:
    if width < 1:
        raise ValueError("the width must be at least 1")
    lines: list[str] = []
    for word in text.split():
        if lines and len(lines[-1]) + len(word) <= width:
            lines[-1] += " " + word
        else:
            lines.append(word)
    return lines
