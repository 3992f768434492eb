"""Items run on nodes that share no files with the server."""

import json
import shutil
import subprocess

import pytest
from machines import CHECKOUT, NODES, wait_for
from submitter import SLOTS, Submitter, all_completed, collect, numbered

from support.client import TOOL
from support.fixes import FIXES
from support.scratch import contents


def test_40_items_spread_over_both_nodes_which_start_with_nothing(user: Submitter) -> None:
    for node in user.cluster.nodes.values():
        shutil.rmtree(node.home / ".cache", ignore_errors=True)
    jobs_before = user.cluster.finished_jobs()
    user.write({"untracked.txt": "travelled\n"})
    # In pieces, since the server turns the project's path into the workspace's.
    hidden = f"{user.root.parent}/''{user.root.name} {CHECKOUT}/Cargo.toml {user.binary}"
    user.script_agent(
        f'for path in {hidden}; do [ ! -s "$path" ]; done\n'
        'mark started; gate go; echo "$item $node $HOME $(cat untracked.txt)"'
    )

    with user.serve() as client:
        reply = client.run(items=numbered(40))
        user.wait_for_marks("started", SLOTS)
        user.open("go")
        rows = all_completed(collect(client, reply), 40)
        wait_for("the release of the nodes", lambda: not user.leftovers())

    assert {row["node"] for row in rows} == set(NODES)
    home = user.cluster.root / "home"
    for row in rows:
        assert row["answer"] == f"{row['item']} {row['node']} {home} travelled"
    assert len(user.marks("started")) == 40
    assert user.cluster.finished_jobs() - jobs_before == (SLOTS if user.engine == "slurm" else 0)


def test_the_eight_modules_are_edited_verified_and_merged(user: Submitter) -> None:
    no_caches = shutil.ignore_patterns("__pycache__", ".*_cache")
    shutil.copytree(CHECKOUT / "assets/modules", user.project, dirs_exist_ok=True, ignore=no_caches)
    user.git("add", ".")
    user.git("commit", "--quiet", "--message=Add the modules")
    expected = contents(user.project)
    for name, (old, new) in FIXES.items():
        mode, source = expected[f"{name}.py"]
        fixed = source.replace(old.encode(), new.encode())
        expected[f"{name}.py"] = (mode, fixed)
        (user.signals / f"{name}.py").write_bytes(fixed)
    # The first try at one module only claims success, so the check has to catch it.
    user.script_agent(
        '[ "$item $PARALLEL_ATTEMPT" = "roman 1" ] || cp "$signals/$item.py" .; echo fixed'
    )
    unittest = [str(user.cluster.tools / "bin/python3"), "-B", "-m", "unittest"]

    verify = " ".join([*unittest, "tests.test_{{item}}"])
    reply = user.run(items=list(FIXES), edit=True, verify=verify, protect=["tests"])

    for row in all_completed(reply, 8):
        assert (row["edits"], row["changed_files"]) == ("applied", [f"{row['item']}.py"])
        assert row["attempts"] == (2 if row["item"] == "roman" else 1)
        assert row["node"] in NODES
    assert contents(user.project) == expected
    subprocess.run(unittest, cwd=user.project, check=True)


def test_edits_are_reviewed_on_the_nodes_and_committed_here(user: Submitter) -> None:
    user.write({"a": "old\n", "b": "old\n"})
    user.git("add", ".")
    user.git("commit", "--quiet", "--message=Add two files")
    user.git("config", "user.name", "user")
    user.git("config", "user.email", "user@example.invalid")
    user.script_agent(
        'if [ "${PARALLEL_STAGE:-}" != review ]; then\n'
        '  echo "try $PARALLEL_ATTEMPT" >"$item"; echo done\n'
        'elif grep -q "try 2" a b; then echo \'{"approve": true, "reason": "good"}\'\n'
        'else echo \'{"approve": false, "reason": "again"}\'; fi'
    )

    reply = user.run(items=["a", "b"], edit=True, review="Judge it.", branch="fix")

    for row in all_completed(reply, 2):
        assert (row["edits"], row["attempts"], row["review"]["reason"]) == ("committed", 2, "good")
    assert (user.project / "a").read_text() == "old\n"
    user.git("checkout", "--quiet", "fix")
    assert [(user.project / name).read_text() for name in "ab"] == ["try 2\n"] * 2


@pytest.mark.parametrize("edit", [False, True], ids=["read", "edit"])
def test_more_slots_than_the_cluster_has_still_finish(user: Submitter, edit: bool) -> None:
    user.configure("limits", max_parallel=2 * SLOTS)
    write = 'echo "$item" >"$item"' if edit else ":"
    user.script_agent(f"mark started; gate go; {write}; echo done")

    with user.serve() as client:
        reply = client.run(items=numbered(20), edit=edit)
        user.wait_for_marks("started", SLOTS)
        if user.engine == "slurm":
            wait_for("a queued job", lambda: "PENDING" in user.cluster.queue())
        assert sorted(node for _, node in user.marks("started")) == sorted([*NODES] * 4)
        user.open("go")
        all_completed(collect(client, reply), 20)
        wait_for("the release of the nodes", lambda: not user.leftovers())

    assert len(list(user.project.glob("item-*"))) == (20 if edit else 0)


@pytest.mark.parametrize("engine", ["slurm"])
def test_a_slot_is_given_back_while_another_still_works(user: Submitter) -> None:
    user.script_agent('mark started; gate "$item"; echo done')
    with user.serve() as client:
        reply = client.run(items=["slow", "quick", "quick"])
        user.wait_for_marks("started", 3)
        user.open("quick")
        wait_for("one job", lambda: user.cluster.queue() == ["RUNNING"])
        user.open("slow")
        all_completed(collect(client, reply), 3)


@pytest.mark.parametrize("engine", ["slurm"])
def test_the_settings_reach_the_job(user: Submitter) -> None:
    settings = {"memory": "123M", "cpus": 2, "time": "30", "account": "team"}
    launcher = user.launcher(**settings, args=["--nodelist=node2"])
    user.script_agent("mark started; gate go; echo done", launcher=launcher)
    with user.serve() as client:
        reply = client.run(items=["a"])
        assert user.wait_for_marks("started", 1) == [(0, "node2")]
        job = user.cluster.run("squeue", "--noheader", "--format=%P %a %m %C %l")
        user.open("go")
        all_completed(collect(client, reply), 1)
    assert job.split() == ["agents", "team", "123M", "2", "30:00"]


@pytest.mark.parametrize("engine", ["slurm"])
def test_time_in_the_queue_is_shown_and_counts_against_no_deadline(user: Submitter) -> None:
    user.cluster.start("srun", "--nodes=2", "--exclusive", "--job-name=rival", "sleep", "infinity")
    wait_for("a full cluster", lambda: user.cluster.queue() == ["RUNNING"])
    user.configure("limits", attempts=1)
    user.script_agent("echo done", launcher=user.launcher() | {"lost_after": "3s"})

    # Only the wait budget ends this call, so by then the slots have queued past both limits.
    with user.serve(PARALLEL_WAIT="5") as client:
        arguments = {"items": ["a", "b"], "timeout_seconds": 3}
        call = {"name": TOOL, "arguments": arguments, "_meta": {"progressToken": 1}}
        reply = client.request("tools/call", call)["structuredContent"]
        assert (reply["state"], reply["launched"], reply["pending"]) == ("running", 0, 2)
        assert "2 slots queued" in json.dumps(client.notifications)
        with user.cli("watch") as watch:
            assert any("2 slots queued" in line for line in watch.stdout)
            user.cluster.run("scancel", "--name=rival")
            rows = all_completed(collect(client, reply), 2)
            shown = watch.stdout.read()

    for row in rows:
        assert row["attempts"] == 1
        assert row["node"] in shown


def test_progress_names_the_node(user: Submitter) -> None:
    user.script_agent("mark started; gate go; echo done")
    with user.serve() as client:
        reply = client.run(items=["a"])
        [(_, node)] = user.wait_for_marks("started", 1)

        def is_named() -> bool:
            call = {"name": TOOL, "arguments": {"run_id": reply["run_id"]}}
            client.request("tools/call", call | {"_meta": {"progressToken": 1}})
            return node in json.dumps(client.notifications)

        wait_for("the node in a progress message", is_named)
        user.open("go")
        assert all_completed(collect(client, reply), 1)[0]["node"] == node
