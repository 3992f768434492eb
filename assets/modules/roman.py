"""Reads Roman numerals."""

VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}


def from_roman(numeral: str) -> int:
    if not numeral or not set(numeral) <= VALUES.keys():
        raise ValueError(f"not a Roman numeral: {numeral!r}")
    values = [VALUES[letter] for letter in numeral]
    pairs = zip(values, [*values[1:], 0], strict=True)
    return sum(value if value > following else -value for value, following in pairs)
