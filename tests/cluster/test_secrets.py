"""What the server knows reaches a node only if it was named, and only on the worker's stdin."""

import base64
import hashlib

from machines import process_files
from submitter import SLOTS, Submitter, all_completed, collect, numbered

from support.scratch import KEY, results

CANARY = "canary-5e1d07b2"
SECRET = "made-up-secret-on-a-node"


def files_holding(user: Submitter, text: str) -> list[str]:
    """Among Slurm's state, spools and logs, sshd's logs, the nodes' disks and the records."""
    folders = [path for path in user.cluster.root.iterdir() if path != user.cluster.tools]
    files = [file for path in folders for file in (path, *path.rglob("*")) if file.is_file()]
    forms = (text.encode(), base64.b64encode(text.encode())[:-4])
    found = []
    for file in files:
        try:
            held = file.read_bytes()
        except FileNotFoundError:
            continue
        if any(form in held for form in forms):
            found.append(str(file))
    return found


def test_a_key_reaches_each_subagent_and_nothing_else(user: Submitter) -> None:
    user.script_agent(
        'mark started; gate go; echo "$API_KEY" >&2; printf %s "$API_KEY" | sha256sum',
        credentials={"API_KEY": {"env": "TEST_MODEL_KEY"}},
    )

    with user.serve() as client:
        reply = client.run(items=numbered(2 * SLOTS))
        user.wait_for_marks("started", SLOTS)
        commands = process_files("cmdline")
        assert [command for command in commands.values() if KEY.encode() in command] == []
        holders = {pid for pid, env in process_files("environ").items() if KEY.encode() in env}
        subagents = {p for p, e in process_files("environ").items() if b"PARALLEL_ITEM_INDEX=" in e}
        # A holder that is in neither list was a subagent's short-lived child.
        others = (holders - subagents) & process_files("stat").keys()
        assert len(holders & subagents) >= SLOTS
        assert others == {client.process.pid}, [commands.get(pid) for pid in others]
        if user.engine == "slurm":
            jobs = user.cluster.run("scontrol", "--details", "show", "job")
            assert jobs.count("JobState=RUNNING") == SLOTS
            assert KEY not in jobs
        assert files_holding(user, KEY) == []
        user.open("go")
        rows = all_completed(collect(client, reply), 2 * SLOTS)

    assert {row["answer"].split()[0] for row in rows} == {hashlib.sha256(KEY.encode()).hexdigest()}
    assert files_holding(user, KEY) == []
    assert files_holding(user, reply["run_id"]), "the search finds what is there"


def test_a_variable_of_the_callers_reaches_no_job(user: Submitter) -> None:
    # The launcher's own process is given one, and still must not hand it on.
    launcher = user.launcher() | {"pass_env": ["FOR_LAUNCHER"]}
    user.script_agent("mark started; gate go; env", launcher=launcher, pass_env=["NAMED"])

    with user.serve(UNNAMED=CANARY, FOR_LAUNCHER=CANARY, NAMED="forwarded") as client:
        reply = client.run(items=["a"])
        [(_, node)] = user.wait_for_marks("started", 1)
        environments = process_files("environ")
        on_the_node = user.cluster.nodes[node].processes()
        user.open("go")
        [row] = all_completed(collect(client, reply), 1)

    holders = {pid for pid, env in environments.items() if CANARY.encode() in env}
    assert holders.isdisjoint(on_the_node)
    assert holders > {client.process.pid}
    assert [pid for pid in holders if b"UNNAMED=" in environments[pid]] == [client.process.pid]
    assert "NAMED=forwarded" in row["answer"].splitlines()
    assert CANARY not in row["answer"]
    assert str(user.home) not in row["answer"]
    assert user.base_env["PATH"] not in row["answer"]


def test_a_node_hides_the_secrets_in_its_own_home_and_takes_no_write_there(user: Submitter) -> None:
    # The server's home has none of these.
    secrets = [".aws/credentials", ".netrc", ".codex/auth.json"]
    for node in user.cluster.nodes.values():
        for name in [*secrets, "notes"]:
            (node.home / name).parent.mkdir(exist_ok=True)
            (node.home / name).write_text(SECRET if name in secrets else "public")
    user.configure("limits", attempts=1)
    user.script_agent('if [ "$item" = write ]; then echo x >~/notes; else cat ~/"$item"; fi')

    reply = user.run(items=["notes", "write", *secrets])

    public, write, *hidden = results(reply)
    assert public["answer"] == "public"
    assert "`writable` in [agents.script]" in write["detail"]
    for name, row in zip(secrets, hidden, strict=True):
        assert "`readable` in [agents.script]" in row["detail"], name
    assert {(node.home / "notes").read_text() for node in user.cluster.nodes.values()} == {"public"}
    assert [file for file in files_holding(user, SECRET) if str(user.root) in file] == []
