"""Which failures are the service's, and so say nothing about the item."""

import json
from pathlib import Path

import pytest

from support.builtin import Builtin, stream
from support.model import MockModel
from support.scratch import Scratch
from support.wires import HttpError, Raw, Reply


def blames_the_service(scratch: Scratch) -> bool:
    journal = max(scratch.state.glob("runs/*/journal.jsonl"), key=lambda it: it.stat().st_mtime_ns)
    return '"cause":"unavailable"' in journal.read_text()


@pytest.mark.parametrize("relay", [False, True])
def test_only_a_failure_of_the_service_is_marked_as_one(agent: Builtin, relay: bool) -> None:
    agent.configure({"attempts": 2}, relay=relay)
    first, *_ = agent.events("Half")
    opening = stream(first)
    too_short = opening.headers | {"Content-Length": "99999", "Connection": "close"}
    cases: list[tuple[Reply, bool]] = [
        (Raw("<html>Bad Gateway</html>", 502), True),
        (opening, True),
        (Raw(opening.text, headers=too_short), True),
        (Raw(json.dumps(agent.body("Half"))[:40]), True),
        (HttpError(400, "Cannot read: connection refused"), False),
        (HttpError(500, "Failed to parse input at pos 0: a"), False),
    ]

    for reply, is_outage in cases:
        result = agent.run(reply, "Done.")
        assert (result["answer"], blames_the_service(agent.scratch)) == ("Done.", is_outage), reply


@pytest.mark.parametrize(("status", "is_outage"), [(502, True), (400, False)])
def test_the_relay_knows_why_a_silent_agent_failed(
    scratch: Scratch, model: MockModel, status: int, is_outage: bool
) -> None:
    replies: list[Reply] = [HttpError(status), "Done."]
    model.behaviour = lambda _: replies.pop(0)
    # The script runs its prompt, to which a second attempt adds the first one's failure.
    script = Path(__file__).parent / "support/relay_agent.py"
    command = ["sh", "-c", 'head -n 1 | python3 "$0"', str(script)]
    credentials = {"MODEL_KEY": {"env": "TEST_MODEL_KEY"}}
    endpoint = {"base_url": model.base_url("builtin"), "credentials": credentials, "relay": True}
    scratch.configure("agents.sub", command=command, **endpoint)

    with scratch.serve() as server:
        reply = server.run(items=["assert post().status == 200; print('fine')"])

    assert (reply["completed"], blames_the_service(scratch)) == (1, is_outage), reply
