"""Real Claude Code on a subscription whose window fills, as the mock's headers tell it."""

import time

from support.model import MockModel
from support.scratch import Scratch

ITEMS = [f"item {number}" for number in range(5)]


def use_plan(scratch: Scratch, model: MockModel, seconds_to_reset: int) -> dict:
    window = {}

    def headers():
        now = time.time()
        share = 0.31 * len(model.requests)
        if share > 0.9:
            window.setdefault("reset", int(now) + seconds_to_reset)
        if now >= window.get("reset", now + 1):
            window.setdefault("requests_before", len(model.requests) - 1)
            share = 0.01
        reset = window.get("reset", int(now) + 3600)
        values = {"status": "allowed", "reset": reset, "representative-claim": "five_hour"}
        values |= {"5h-utilization": round(share, 2), "5h-reset": reset}
        return {f"anthropic-ratelimit-unified-{name}": str(it) for name, it in values.items()}

    model.headers = headers
    token = {"CLAUDE_CODE_OAUTH_TOKEN": {"env": "TEST_MODEL_KEY"}}
    scratch.add_agent("claude", model, credentials=token)
    return window


def test_launches_stop_at_the_share_with_nothing_failed(scratch: Scratch, model: MockModel) -> None:
    window = use_plan(scratch, model, 3600)
    with scratch.serve() as server:
        reply = server.run(items=ITEMS, max_parallel=1)

    counts = [reply[name] for name in ("stop_reason", "completed", "failed", "pending")]
    assert counts == ["quota", 3, 0, 2], reply
    assert reply["resets_at"] == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(window["reset"]))


def test_a_detached_run_goes_on_after_the_reset(scratch: Scratch, model: MockModel) -> None:
    window = use_plan(scratch, model, 8)
    with scratch.serve() as server:
        reply = server.run(items=ITEMS, max_parallel=1, action="detach")
        while reply["state"] == "running":
            reply = server.run(run_id=reply["run_id"])

    assert (reply["completed"], window["requests_before"]) == (5, 3), reply
