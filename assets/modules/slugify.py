"""Turns a title into a piece of a URL."""

import re
import unicodedata


def slugify(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title)
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[^a-z0-9]", "-", plain.lower()).strip("-")
