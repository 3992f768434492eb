"""Splits one line of CSV."""


def split_line(line: str) -> list[str]:
    fields = [""]
    quoted = False
    previous = ""
    for character in line:
        if character == '"':
            if quoted and previous == '"':
                fields[-1] += '"'
            quoted = not quoted
        elif character == "," and not quoted:
            fields.append("")
        else:
            fields[-1] += character
        previous = character
    if quoted:
        raise ValueError("a quote is not closed")
    return fields
