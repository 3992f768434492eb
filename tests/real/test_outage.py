"""An endpoint that fails for a while in the middle of a run costs the run no item."""

import threading
import time

import pytest

from support.builtin import Builtin
from support.model import MockModel
from support.scratch import Scratch, results
from support.wires import Raw, Reply, Request

OUTAGE_SECONDS = 20
ITEMS = 200


class Outage:
    """Answers each item with its own name, but with a 502 for a while after `after` answers."""

    def __init__(self, after: int) -> None:
        self.after = after
        self.answered = 0
        self.refused = 0
        self.ends: float | None = None
        self.lock = threading.Lock()

    def __call__(self, request: Request) -> Reply:
        with self.lock:
            if self.answered == self.after:
                self.ends = self.ends or time.monotonic() + OUTAGE_SECONDS
                if time.monotonic() < self.ends:
                    self.refused += 1
                    return Raw("<h1>502 Bad Gateway</h1>", 502, {"Content-Type": "text/html"})
            self.answered += 1
        return next(word for word in request.text.split() if word.startswith("parcel-"))


@pytest.mark.parametrize("preset", ["builtin", "codex"])
def test_an_outage_loses_no_item(scratch: Scratch, model: MockModel, preset: str) -> None:
    items = [f"parcel-{number}" for number in range(ITEMS)]
    outage = model.behaviour = Outage(after=len(items) // 2)
    if preset == "builtin":
        Builtin(scratch, model, "openai").configure({"max_parallel": 4})
    else:
        scratch.configure("limits", attempts=1, max_parallel=4)
        scratch.add_agent(preset, model)

    with scratch.serve() as server:
        reply = server.run(task="Name this: {{item}}", items=items)
        while reply["state"] == "running":
            reply = server.run(run_id=reply["run_id"])

    assert (reply["state"], reply["completed"]) == ("finished", len(items)), reply
    assert [row["answer"] for row in results(reply)] == items
    assert outage.refused > 0 and outage.answered == len(items)
