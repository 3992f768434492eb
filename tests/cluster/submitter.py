"""A user on the login node, with a project and a script agent that runs on the cluster."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from machines import CPUS_PER_NODE, NODES, PARTITION, Cluster, wait_for

from support.client import Json, McpClient
from support.scratch import Scratch, results

SLOTS = CPUS_PER_NODE * len(NODES)

# `mark NAME` notes the item and its node for the test. `gate NAME` blocks until the test opens it.
PRELUDE = """
node=$(uname -n)
mark() { echo "$PARALLEL_ITEM_INDEX $node" >>"$signals/$1.marks"; }
gate() { until [ -e "$signals/$1.open" ]; do sleep 0.1; done; }
read -r item || true
"""


class Submitter(Scratch):
    def __init__(self, cluster: Cluster, engine: str) -> None:
        root = Path(tempfile.mkdtemp(dir=cluster.login))
        self.cluster = cluster
        self.engine = engine
        self.signals = Path(tempfile.mkdtemp(dir=cluster.shared))
        super().__init__(root, Path(os.environ["PARALLEL_BINARY"]))

    @property
    def base_env(self) -> dict[str, str]:
        return super().base_env | self.cluster.env

    def launcher(self, **settings: Any) -> Json:
        """A launcher that fills both nodes, but for what `settings` replace."""
        usual = {
            "slurm": {"partition": PARTITION},
            "ssh": {
                "hosts": dict.fromkeys(NODES, CPUS_PER_NODE),
                "args": ["-F", str(self.cluster.ssh_config)],
            },
        }
        return {self.engine: usual[self.engine] | settings}

    def script_agent(self, script: str, **settings: Any) -> None:
        command = ["/bin/sh", "-ec", f"signals={self.signals}{PRELUDE}{script}"]
        usual = {"launcher": self.launcher(), "writable": [str(self.signals)]}
        self.configure("agents.script", command=command, **usual | settings)

    def serve(self, **env: str) -> McpClient:
        """A server that soon answers `running`, so that a test can act during a run."""
        return super().serve(**{"PARALLEL_WAIT": "1"} | env)

    def run(self, **arguments: Any) -> Json:
        with self.serve() as client:
            return collect(client, client.run(**arguments))

    def cli(self, *arguments: str) -> subprocess.Popen[str]:
        env = self.base_env | self.server_env
        command = [self.binary, *arguments]
        return subprocess.Popen(
            command, cwd=self.project, env=env, stdout=subprocess.PIPE, text=True
        )

    def open(self, gate: str) -> None:
        (self.signals / f"{gate}.open").touch()

    def marks(self, name: str) -> list[tuple[int, str]]:
        """The item and node of each `mark NAME` so far."""
        path = self.signals / f"{name}.marks"
        lines = path.read_text().splitlines() if path.exists() else []
        return [(int(index), node) for index, node in map(str.split, lines)]

    def wait_for_marks(self, name: str, count: int) -> list[tuple[int, str]]:
        wait_for(f"{count} of the mark {name}", lambda: len(self.marks(name)) >= count)
        return self.marks(name)

    def leftovers(self) -> list[object]:
        """Slurm's jobs, and the workers and agents on the nodes."""
        signs = (b"__worker", bytes(self.signals))
        commands = [c for node in self.cluster.nodes.values() for c in node.processes().values()]
        return [*self.cluster.queue(), *(c for c in commands if any(sign in c for sign in signs))]


def numbered(count: int) -> list[str]:
    return [f"item-{index}" for index in range(count)]


def collect(client: McpClient, reply: Json) -> Json:
    """Waits for the end of the run that `reply` is about."""

    def ended() -> Json | None:
        latest = client.run(run_id=reply["run_id"])
        return None if latest["state"] == "running" else latest

    return wait_for("the end of the run", ended)


def all_completed(reply: Json, count: int) -> list[Json]:
    """The results, in which each of `count` items must appear once, completed."""
    counts = (reply["state"], reply["launched"], reply["completed"], reply["total"])
    assert counts == ("finished", count, count, count), reply
    rows = results(reply)
    assert [(row["index"], row["status"]) for row in rows] == [
        (i, "completed") for i in range(count)
    ]
    return rows
