"""Nodes that die or fall silent, engines that refuse, and runs that are ended from above."""

import json
import os
import signal
from contextlib import suppress

import pytest
from machines import CPUS_PER_NODE, NODES, wait_for
from submitter import SLOTS, Submitter, all_completed, collect, numbered

APPEND = 'echo "$node" >>"$item"; mark started; gate "$node"; echo done'
RELEASE_SECONDS = 10

REFUSALS = {
    "slurm": ({"partition": "nowhere"}, "invalid partition specified: nowhere"),
    "ssh": ({"hosts": {"no-sshd": 2}}, "connect to host no-sshd port 22: Connection refused"),
}


def assert_each_item_landed_once(user: Submitter, rows: list[dict], lost: set[int]) -> None:
    for row in rows:
        assert (row["node"], row["attempts"]) == ("node1", 2 if row["index"] in lost else 1), row
        assert (user.project / row["item"]).read_text() == "node1\n"


def test_a_node_is_killed_and_every_item_completes_once(user: Submitter) -> None:
    user.script_agent(APPEND, launcher=user.launcher() | {"lost_after": "5s"})

    with user.serve() as client:
        reply = client.run(items=numbered(24), edit=True)
        lost = {i for i, node in user.wait_for_marks("started", SLOTS) if node == "node2"}
        wait_for("the launches", lambda: client.run(run_id="last")["running"] == SLOTS)
        user.cluster.nodes["node2"].kill()
        user.open("node1")
        reply = collect(client, reply)

    assert len(lost) == CPUS_PER_NODE
    assert_each_item_landed_once(user, all_completed(reply, 24), lost)
    journal = (user.state / "runs" / reply["run_id"] / "journal.jsonl").read_text()
    assert journal.count('"worker_lost"') == len(lost)
    wait_for("the release of the nodes", lambda: not user.leftovers())


def test_a_silent_node_is_given_up_and_its_late_results_are_dropped(user: Submitter) -> None:
    # The last item keeps the run open until the silent node has spoken again.
    script = f'[ "$item" != last ] || gate last; {APPEND}'
    user.script_agent(script, launcher=user.launcher() | {"lost_after": "5s"})
    node2 = user.cluster.nodes["node2"]

    def signal_node2(number: signal.Signals) -> None:
        for pid in node2.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    with user.serve() as client:
        reply = client.run(items=[*numbered(SLOTS), "last"], edit=True)
        lost = {i for i, node in user.wait_for_marks("started", SLOTS) if node == "node2"}
        wait_for("the launches", lambda: client.run(run_id="last")["running"] == SLOTS)
        signal_node2(signal.SIGSTOP)
        try:
            user.open("node1")
            user.open("node2")
            wait_for("the reruns", lambda: client.run(run_id="last")["completed"] == SLOTS)
        finally:
            signal_node2(signal.SIGCONT)
        wait_for(
            "the late workers' end", lambda: b"__worker" not in b"".join(node2.processes().values())
        )
        user.open("last")
        reply = collect(client, reply)

    assert len(lost) == CPUS_PER_NODE
    assert_each_item_landed_once(user, all_completed(reply, SLOTS + 1), lost)


@pytest.mark.parametrize("ending", ["cancel", "sigkill"])
def test_an_ended_run_leaves_no_job_running_or_queued(user: Submitter, ending: str) -> None:
    user.configure("limits", max_parallel=SLOTS + 4)
    user.script_agent("(trap '' TERM HUP; gate never) & mark started; gate never")

    with user.serve() as client:
        reply = client.run(items=numbered(20))
        user.wait_for_marks("started", SLOTS)
        if user.engine == "slurm":
            wait_for("queued jobs", lambda: user.cluster.queue().count("PENDING") == 4)
        assert len(user.leftovers()) >= 2 * SLOTS

        if ending == "cancel":
            user.cli("cancel", reply["run_id"])
        else:
            client.process.kill()
        wait_for("an empty cluster", lambda: not user.leftovers(), RELEASE_SECONDS)

        if ending == "cancel":
            reply = collect(client, reply)
            assert (reply["stop_reason"], reply["cancelled"]) == ("cancelled", SLOTS)
    assert len(user.marks("started")) == SLOTS


@pytest.mark.parametrize("engine", ["slurm"])
@pytest.mark.parametrize("ending", ["cancel", "sigkill"])
def test_an_ended_run_that_never_got_a_node_leaves_the_queue(user: Submitter, ending: str) -> None:
    user.script_agent("echo done", launcher=user.launcher(args=["--begin=now+1hour"]))

    with user.serve() as client:
        reply = client.run(items=numbered(3))
        wait_for("queued jobs", lambda: user.cluster.queue() == ["PENDING"] * 3)
        if ending == "cancel":
            user.cli("cancel", reply["run_id"])
        else:
            client.process.kill()
        wait_for("an empty queue", lambda: not user.cluster.queue(), RELEASE_SECONDS)

    assert json.load(user.cli("show", "last", "--json").stdout)["launched"] == 0


def test_a_refusal_halts_the_run_with_the_engines_message(user: Submitter) -> None:
    settings, message = REFUSALS[user.engine]
    user.script_agent("echo done", launcher=user.launcher(**settings))

    reply = user.run(items=numbered(40))

    assert (reply["state"], reply["launched"]) == ("stopped", 0), reply
    assert reply["pending"] >= 40 - SLOTS
    assert message in json.dumps(reply)


@pytest.mark.parametrize("engine", ["ssh"])
def test_a_host_that_never_answered_does_not_hide_behind_one_that_works(user: Submitter) -> None:
    user.script_agent("echo done", launcher=user.launcher(hosts={"no-sshd": 2, "node1": 2}))
    reply = user.run(items=numbered(40))
    assert reply["state"] == "stopped"
    assert REFUSALS["ssh"][1] in json.dumps(reply)


def launcher_findings(user: Submitter) -> list[dict]:
    findings = json.load(user.cli("doctor", "--json").stdout)["findings"]
    return [finding for finding in findings if finding["check"] == "launcher"]


def test_doctor_reaches_a_node_and_launches_no_subagent(user: Submitter) -> None:
    user.script_agent("mark started")
    findings = launcher_findings(user)
    assert {finding["status"] for finding in findings} == {"ok"}, findings
    assert any(node in json.dumps(findings) for node in NODES)
    assert user.marks("started") == []
    wait_for("the release of the nodes", lambda: not user.leftovers())


def test_doctor_gives_the_engines_refusal(user: Submitter) -> None:
    settings, message = REFUSALS[user.engine]
    user.script_agent("echo done", launcher=user.launcher(**settings))
    [finding] = launcher_findings(user)
    assert finding["status"] == "fail"
    assert message in finding["detail"]
