"""`watch` in a real terminal of 80 by 24, through each of its keys."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.client import Json
from support.scratch import Scratch
from support.terminal import Terminal, wait_until

# An item is a word. `slow…` waits for a file of its name, and `bad…` fails until there is one.
AGENT = r"""
item=$(head -n 1); gate="$GATES/$item"
echo $$ >"$gate.pid"
[ -z "$EDITS" ] || echo "by $item" >"$item.txt"
case $item in
slow*) awk 'BEGIN { while (n++ < 60) print n }'; echo "thinking about $item"
    until [ -e "$gate" ]; do sleep 0.05; done ;;
bad*) [ -e "$gate" ] || { echo "no luck" >&2; exit 3; } ;;
esac
echo "did $item"
"""


class Desk:
    def __init__(self, scratch: Scratch, terminal: Terminal) -> None:
        self.scratch, self.terminal = scratch, terminal

    def add_agent(self, script: str = AGENT, edits: str = "", **settings: object) -> None:
        env = {"GATES": str(self.scratch.outbox), "EDITS": edits}
        settings["writable"] = [str(self.scratch.outbox)]
        self.scratch.configure("agents.sub", command=["sh", "-c", script], env=env, **settings)
        self.scratch.configure("limits", attempts=1, max_parallel=4, max_items=10_000)

    def cli(self, *arguments: str) -> Json:
        command = [self.scratch.binary, *arguments, "--json"]
        done = subprocess.run(
            command, cwd=self.scratch.project, env=self.terminal.env, capture_output=True
        )
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def watch(self, *arguments: str) -> None:
        self.terminal.start(str(self.scratch.binary), "watch", *arguments)

    def open(self, gate: str) -> None:
        (self.scratch.outbox / gate).touch()

    def watcher(self) -> int:
        shell = self.terminal.fact("pane_pid")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())

    def subagent(self, item: str) -> int:
        return int((self.scratch.outbox / f"{item}.pid").read_text())

    def edited(self) -> list[str]:
        return sorted(path.stem for path in self.scratch.project.glob("*.txt"))


@pytest.fixture
def desk(scratch: Scratch) -> Iterator[Desk]:
    env = scratch.base_env | scratch.server_env
    with Terminal(scratch.root / "tmux", scratch.project, env) as terminal:
        desk = Desk(scratch, terminal)
        yield desk
        desk.cli("cancel", "last")


def wait_until_gone(pid: int) -> None:
    def is_gone() -> bool:
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
        except OSError:
            return True

    wait_until(is_gone, lambda: f"process {pid} is still there")


def test_a_live_run_is_read_and_steered(desk: Desk) -> None:
    desk.add_agent()
    desk.cli("run", "--detach", "slow1", "slow2", "bad", "fine")
    desk.watch()
    see, after = desk.terminal.see, desk.terminal.after
    see("running, detached", "> 0 running", "thinking about slow1", "bad exit_code:", "did fine")

    assert desk.terminal.modes() != desk.terminal.first_modes
    assert "\n1\n" not in after("Enter", "Output of item 0 (running): slow1", "60 thinking")
    after("g", "1-19/61")
    after("Space", "20-38/61")
    after("End", "43-61/61")
    desk.open("slow1")
    see("Output of item 0 (completed)", "Answer: 1 2 3")
    after("Right n", "Output of item 2 (failed)", "Stderr: no luck")
    after("Left p", "Output of item 0")
    after("d", "It has no edits to show")
    after("?", "Keys", "Discard them")
    after("s", "Agent: sub")
    after("q", "> 0 completed")

    after("r", "Cannot retry item 0: it has completed")
    after("c", "Cannot cancel item 0: it is not running")
    after("Tab", "Showing: running", "> 1 running", "1/1")
    after("Tab", "Showing: failed", "> 2 failed", "1/1")
    desk.open("bad")
    after("r", "> 2 completed", "did bad")
    after("Tab", "Showing: edits to review", "There are none")
    after("Tab Down", "Showing: all", "> 1 running")
    after("c", "> 1 cancelled", "3 completed 1 cancelled")
    wait_until_gone(desk.subagent("slow2"))

    desk.terminal.press("q")
    desk.terminal.see_it_restored(exit_code=1)
    see("finished: launched 4, completed 3")


def test_held_edits_are_reviewed(desk: Desk) -> None:
    desk.add_agent(edits="yes")
    desk.cli("run", "--edit", "--hold", "ant", "bee", "cat", "dog")
    desk.watch()
    after = desk.terminal.after
    desk.terminal.see("finished", "> 0 held")

    after("d", "Diff of item 0 (held)", "+++ b/ant.txt", "+by ant")
    after("a", "Diff of item 0 (applied)")
    assert desk.edited() == ["ant"]
    after("n x", "+by bee", "Really discard the edits of item 1?")
    assert "Really" not in after("n Escape", "> 1 held")
    after("x y", "> 1 discarded")
    after("a", "Cannot apply the edits of item 1: none are waiting")
    after("k u", "> 0 undone")
    assert desk.edited() == []

    after("A", "Really apply the edits of the whole run?")
    after("y", "0 applied", "1 discarded", "2 applied", "3 applied")
    assert desk.edited() == ["ant", "cat", "dog"]
    after("U y", "0 undone", "3 undone")
    after("X y", "0 discarded", "3 discarded")
    assert desk.edited() == []
    desk.terminal.press("C-c")
    desk.terminal.see_it_restored(exit_code=0)


def test_ten_thousand_items(desk: Desk) -> None:
    desk.add_agent()
    items = [f"fine{n}" if n < 30 else f"slow{n}" for n in range(10_000)]
    desk.scratch.write({"items.txt": "\n".join(items)})
    desk.cli("run", "--detach", "--items-file", "items.txt")
    desk.watch()
    see, after = desk.terminal.see, desk.terminal.after
    see("30 completed 4 running 9966 pending", "> 30 running", "thinking about slow33")

    after("End", "> 9999 pending slow9999", "10000/10000")
    after("c", "> 9999 cancelled")
    after("PageUp Up", "> 9979 pending")
    after("Home PageDown j", "> 20 completed", "did fine20")
    after("G", "> 9999")
    after("Tab", "> 30 running", "thinking about slow33", "1/4")
    for columns, rows, text in [(200, 50, "30 running"), (9, 3, "Run"), (80, 24, "q quit")]:
        desk.terminal.tmux("resize-window", "-x", str(columns), "-y", str(rows))
        see(text)
    after("C y", "stopped (cancelled)")
    wait_until_gone(desk.subagent("slow33"))


@pytest.mark.parametrize("leaving", ["detach", "stop", "terminate", "hang up"])
def test_a_retry_that_watch_owns_is_handed_over_or_ended(desk: Desk, leaving: str) -> None:
    desk.add_agent()
    desk.cli("run", "--only", "0", "fine", "slow")
    desk.watch()
    desk.terminal.see("stopped (pilot)")
    desk.terminal.after("R y", "thinking about slow")
    watcher, subagent = desk.watcher(), desk.subagent("slow")

    if leaving == "terminate":
        os.kill(watcher, signal.SIGTERM)
    elif leaving == "hang up":
        desk.terminal.close()
    else:
        desk.terminal.after("q", "still running")
        desk.terminal.press(leaving[0])
    wait_until_gone(watcher)

    if leaving != "hang up":
        desk.terminal.see_it_restored(exit_code=0 if leaving == "detach" else 1)
    if leaving == "detach":
        desk.watch("--plain")
        desk.terminal.see("Watching run")
        desk.open("slow")
        desk.terminal.see("[1] completed: slow", "exit 0")
        assert desk.cli("show", "last")["items"][1]["attempts"] == 1
    else:
        wait_until_gone(subagent)
        assert desk.cli("show", "last")["stop_reason"] == "interrupted"


def test_a_subagents_control_sequences_stay_text(desk: Desk) -> None:
    retitle = "\x1b]2;retitled\x07\x9b2J界"
    desk.add_agent(f"printf %s '{retitle}' | tee odd.txt")
    desk.cli("run", "--edit", "--hold", "--task", retitle, retitle)
    desk.watch()
    shown = "\ufffd]2;retitled\ufffd\ufffd2J界"

    assert desk.terminal.see("> 0 held").count(shown) == 3
    for key, title in [("Enter", "Answer: "), ("d", "+"), ("s", "The run")]:
        desk.terminal.after(key, title, shown)
    assert desk.terminal.fact("pane_title") != "retitled"

    Path(desk.terminal.fact("pane_tty")).write_text("\x1b[Hscribble")
    desk.terminal.see("scribble")
    desk.terminal.press("C-l")
    wait_until(lambda: "scribble" not in desk.terminal.screen(), desk.terminal.screen)


def test_tokens_and_cost_are_shown_while_they_grow(desk: Desk) -> None:
    call = {"type": "tool_use", "name": "Read", "input": {"file_path": "a.py"}}
    usage = {"input_tokens": 12_000, "output_tokens": 300}
    turn = {"type": "assistant", "message": {"id": "a", "usage": usage, "content": [call]}}
    script = f"echo '{json.dumps(turn)}'; exec sleep 600"
    desk.add_agent(script, format="claude", model="claude-sonnet-4-5")
    desk.cli("run", "--detach", "a", "b")
    desk.watch()

    desk.terminal.see("24.6k tokens ~$0.0810", "12.3k ~$0.0405 b called Read a.py")

    desk.terminal.press("q")
    desk.terminal.see_it_restored(exit_code=0)
    assert desk.cli("show", "last")["state"] == "running"


def test_a_batch_shares_its_activity_and_a_failed_summary_is_retried(desk: Desk) -> None:
    desk.add_agent(r"""
    if [ "$PARALLEL_STAGE" = combine ]; then
        [ -e "$GATES/summary" ] || { echo "no room" >&2; exit 3; }
        printf 'All is well.\nTruly.\n'; exit
    fi
    echo "reading both"; until [ -e "$GATES/batch" ]; do sleep 0.05; done
    echo '{"0": "first", "1": "second"}'
    """)
    desk.cli("run", "--detach", "--batch-size", "2", "--combine", "Sum up", "ant", "bee")
    desk.watch()
    see, after = desk.terminal.see, desk.terminal.after
    see("ant reading both", "bee with 0: reading both", "Summary: pending")
    after("j Enter", "Output of item 1 (running)", "reading both")
    desk.open("batch")
    see("One subagent had items 0, 1", "Answer: second", "finished", "Summary: failed")

    desk.open("summary")
    after("R y", "finished", "Summary: completed")
    after("s", "All is well. Truly. Project:", "Combine: Sum up")
    desk.terminal.press("q", "q")
    desk.terminal.see_it_restored(exit_code=0)
    see("All is well. Truly.")


def test_escalated_reused_and_no_items(desk: Desk) -> None:
    desk.add_agent(escalate="strong")
    desk.scratch.configure("agents.strong", command=["sh", "-c", "echo mended"])
    desk.cli("run", "--agent", "sub", "fine", "bad")
    desk.watch()
    desk.terminal.see("AGENT", "0 completed sub", "1 completed strong", "bad mended")
    desk.terminal.after("q", "exit 0")

    desk.cli("refresh", "last")
    desk.watch()
    desk.terminal.see("> 0 reused fine did fine")
    desk.terminal.after("Enter", "reused from run", "Answer: did fine")
    desk.terminal.after("C-c", "exit 0")

    desk.cli("run", "--items-glob", "changed:HEAD *.none")
    desk.watch()
    desk.terminal.see("nothing to do", "0/0")
    desk.terminal.after("Enter d j End n Tab c r a u x R A s", "The run")
    desk.terminal.after("C-c", "exit 0")
