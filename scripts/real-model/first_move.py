"""The chance that SmolLM3-3B's first move on a task is a call of the tool, read from its logits.

Usage: first_move.py HALF VARIANT...

HALF is `tuning` or `held-out`. A VARIANT is `default`, `none`, or a candidate in first_move.toml.
It prints a line of JSON for each task, and then each variant's means against the first variant's.
PARALLEL_BINARY names the binary whose listing is shown. It needs pytorch, transformers and 8 GB of
memory, and downloads 6 GB into the Hugging Face cache. These versions work:

    micromamba create -p ~/first-move -c conda-forge python=3.12 pytorch-cpu=2.13 transformers=5.17
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BINARY = Path(os.environ.get("PARALLEL_BINARY", ROOT / "target/release/parallel-subagents"))
DATA = tomllib.loads((HERE / "first_move.toml").read_text())
MODEL = "HuggingFaceTB/SmolLM3-3B"
TOOL = "run_parallel_subagents"
# How the model's chat template tells it to begin a call.
OPENING = '<tool_call>\n{"name": "'
RESAMPLES = 10_000

Json = dict[str, Any]


def tools_of(variant: str) -> list[Json]:
    """The built-in agent's own tools, and then the binary's listing."""
    candidates = "".join(f"{name} = {json.dumps(it)}\n" for name, it in DATA["candidates"].items())
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "config.toml")
        config.write_text(f"[agents.helper]\npreset = 'builtin'\n[descriptions]\n{candidates}")
        env = {"HOME": home, "PARALLEL_CONFIG": str(config), "PARALLEL_DESC_VARIANT": variant}
        printed = subprocess.check_output(
            [BINARY.resolve(), "describe", "--json"], env=env, cwd=home
        )
    own = json.loads((ROOT / "prompts/builtin-tools.json").read_text())
    return [
        {"name": it["name"], "description": it["description"], "parameters": it["inputSchema"]}
        for it in own + json.loads(printed)["tools"]
    ]


class Reader:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def prompt(self, task: str, tools: list[Json]) -> list[int]:
        system = (ROOT / "prompts/builtin.md").read_text().strip()
        text = self.tokenizer.apply_chat_template(
            [{"role": "system", "content": system}, {"role": "user", "content": task}],
            xml_tools=[json.dumps(tool) for tool in tools],
            enable_thinking=False,
            # The template would put in today's date.
            strftime_now=lambda _: "01 January 2026",
            add_generation_prompt=True,
            tokenize=False,
        )
        return self.encode(text)

    def first_moves(self, tasks: list[str], tools: list[Json]) -> Iterator[dict[str, float]]:
        """For each task, the chance that the reply begins with a call of each tool."""
        opening = self.encode(OPENING)
        # A name's first token stands for it.
        starts = {it["name"]: self.encode(OPENING + it["name"])[len(opening)] for it in tools}
        if len(set(starts.values())) < len(tools):
            sys.exit("Two tools' names begin with the same token.")
        prompts = [self.prompt(task, tools) for task in tasks]
        shared = next(
            n for n, column in enumerate(zip(*prompts, strict=False)) if len(set(column)) > 1
        )
        cache = DynamicCache()
        self.chances(prompts[0][:shared], cache, 1)
        for prompt in prompts:
            rest = prompt[shared:] + opening
            *before, at_name = self.chances(rest, cache, len(opening) + 1)
            cache.crop(-len(rest))
            opens = math.prod(float(row[token]) for row, token in zip(before, opening, strict=True))
            yield {name: opens * float(at_name[token]) for name, token in starts.items()}

    def chances(self, tokens: list[int], cache: Any, last: int) -> Any:
        """The distribution of the next token after each of the `last` ones."""
        with torch.inference_mode():
            output = self.model(torch.tensor([tokens]), past_key_values=cache, logits_to_keep=last)
        return output.logits[0].float().softmax(-1)


def compare(chances: list[float], base: list[float]) -> str:
    """The mean, and a 95% bootstrap interval over tasks for its gain on `base`."""
    gains = [own - other for own, other in zip(chances, base, strict=True)]
    draw = random.Random(1)
    means = sorted(fmean(draw.choices(gains, k=len(gains))) for _ in range(RESAMPLES))
    low, high = means[RESAMPLES // 40], means[-RESAMPLES // 40]
    return f"{fmean(chances):.2%}, gain {fmean(gains):+.2%} ({low:+.2%} to {high:+.2%})"


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in ("tuning", "held-out"):
        sys.exit(__doc__)
    half, variants = DATA[sys.argv[1]], sys.argv[2:]
    listings = {variant: tools_of(variant) for variant in variants}
    kinds = {task: kind for kind, tasks in half.items() for task in tasks}
    reader = Reader()
    calls: dict[tuple[str, str], list[float]] = {}
    for variant, tools in listings.items():
        for task, moves in zip(kinds, reader.first_moves(list(kinds), tools), strict=True):
            calls.setdefault((variant, kinds[task]), []).append(moves[TOOL])
            row = {"variant": variant, "kind": kinds[task], "task": task, "moves": moves}
            print(json.dumps(row), flush=True)
    for (variant, kind), chances in calls.items():
        print(f"{variant}, {kind}: {compare(chances, calls[variants[0], kind])}", file=sys.stderr)


if __name__ == "__main__":
    main()
