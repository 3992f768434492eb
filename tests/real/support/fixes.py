"""Reference fixes for the example project, which must not hold its own answers."""

from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "assets" / "modules"

# For each module: text that occurs once in it, and what replaces that text.
FIXES = {
    "slugify": ("[^a-z0-9]", "[^a-z0-9]+"),
    "duration": ("(d|h|m|s|ms)", "(ms|d|h|m|s)"),
    "roman": ("value > following", "value >= following"),
    "intervals": ("(merged[-1][0], end)", "(merged[-1][0], max(merged[-1][1], end))"),
    "csvline": ("if quoted and previous", "if not quoted and previous"),
    "wrap": ("+ len(word)", "+ 1 + len(word)"),
    "semver": ("bool(labels)", "not labels"),
    "lru": (
        "        if len(self._entries) >",
        "        self.get(key)\n        if len(self._entries) >",
    ),
}
