"""A login node and two compute nodes, made of namespaces on one machine.

As a program, it starts them and then runs its arguments on the login node.
"""

import os
import pwd
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
NODES = {"node1": "127.0.0.11", "node2": "127.0.0.12"}
CPUS_PER_NODE = 4
PARTITION = "agents"

SLURM_CONF = """\
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={slurm}/munge.sock
PluginDir={plugins}
StateSaveLocation={slurm}/state
SlurmdSpoolDir={slurm}/%n
SlurmctldPidFile={slurm}/controller.pid
SlurmdPidFile={slurm}/%n.pid
SlurmctldLogFile={slurm}/controller.log
SlurmdLogFile={slurm}/%n.log
JobCompType=jobcomp/filetxt
JobCompLoc={slurm}/jobs.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
ReturnToService=2
SlurmdTimeout=10
KillWait=3
{nodes}
PartitionName={partition} Nodes=ALL Default=YES State=UP
"""

SSHD_CONFIG = """\
HostKey {ssh}/host_key
AuthorizedKeysFile {ssh}/user_key.pub
AuthenticationMethods publickey
StrictModes no
PidFile none
MaxStartups 100
"""

SSH_CONFIG = """\
IdentityFile {ssh}/user_key
IdentitiesOnly yes
UserKnownHostsFile {ssh}/known_hosts
GlobalKnownHostsFile /dev/null
KexAlgorithms curve25519-sha256
"""

# Arguments: the cluster's folder, the node's name and address, the binary, the folders to hide.
BOOT = """
root=$1 name=$2 address=$3 binary=$4
shift 4
cd /
echo "$name" >/proc/sys/kernel/hostname
mount --bind "$root/$name/home" "$root/home"
mount --bind /dev/null "$binary"
for folder; do
    if [ -d "$folder" ]; then mount -t tmpfs hidden "$folder"; fi
done
mount --bind "$root/$name/tmp" /tmp
programs=$root/tools/cluster/usr/sbin
"$programs/sshd" -D -f "$root/ssh/sshd_config" -E "$root/ssh/$name.log" -oListenAddress="$address" &
"$programs/slurmd-wlm" -D -N "$name" -d "$programs/slurmstepd-wlm" &
wait
"""


def wait_for[T](what: str, probe: Callable[[], T], seconds: float = 90) -> T:
    """Polls until `probe` returns something true. The default limit only catches a hang."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what} after {seconds:.0f} s")
        time.sleep(0.05)
    return found


def process_files(name: str) -> dict[int, bytes]:
    """One of the files in /proc/PID, for every process on any of the machines."""
    found = {}
    for path in Path("/proc").glob(f"[0-9]*/{name}"):
        with suppress(OSError):
            found[int(path.parent.name)] = path.read_bytes()
    return found


class Node:
    def __init__(self, cluster: "Cluster", name: str) -> None:
        self.cluster = cluster
        self.name = name
        self.home = cluster.root / name / "home"
        self.home.mkdir(parents=True)
        (cluster.root / name / "tmp").mkdir()
        (cluster.root / "slurm" / name).mkdir()
        self._machine: subprocess.Popen[bytes] | None = None

    def boot(self) -> None:
        """Starts the node, unless it is up."""
        if self._machine is None:
            cluster = self.cluster
            isolate = ["unshare", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
            facts = [cluster.root, self.name, NODES[self.name], os.environ["PARALLEL_BINARY"]]
            self._machine = cluster.start(
                *isolate, "bash", "-ec", BOOT, "boot", *facts, *cluster.hidden
            )

    def kill(self) -> None:
        """Ends every process on the node at once."""
        assert self._machine
        self._machine.kill()
        self._machine.wait()
        self._machine = None

    def processes(self) -> dict[int, bytes]:
        """The command line of each live process on the node, by its id on the login node."""
        if self._machine is None:
            return {}
        table = os.readlink(f"/proc/{self._machine.pid}/ns/pid_for_children")
        found = {}
        for pid, command in process_files("cmdline").items():
            with suppress(OSError):
                if command and os.readlink(f"/proc/{pid}/ns/pid") == table:
                    found[pid] = command
        return found

    def takes_ssh(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((NODES[self.name], 22)) == 0


class Cluster:
    """Needs the namespaces of .ci/cluster, and ends with them."""

    def __init__(self) -> None:
        if os.getppid() != 1 or "PARALLEL_TEST_CLUSTER" not in os.environ:
            raise SystemExit("Run this through .ci/cluster, which isolates it.")
        self.root = Path(os.environ["PARALLEL_TEST_CLUSTER"])
        for name in ("home", "login", "shared", "ssh", "tools", "slurm/state"):
            (self.root / name).mkdir(parents=True)
        self.login = self.root / "login"
        """For projects and state folders. The nodes cannot see it."""
        self.shared = self.root / "shared"
        """Where a test and its agents signal to each other. The product is never told of it."""
        self.tools = self.root / "tools"
        self.ssh_config = self.root / "ssh/ssh_config"
        homes = {Path(pwd.getpwuid(0).pw_dir)} - {Path("/")}
        self.hidden = [self.login, CHECKOUT, *homes, Path("/etc/profile.d")]

        unpacked = self.tools / "cluster"
        libraries = Path("lib") / sysconfig.get_config_var("MULTIARCH")
        plugins = unpacked / "usr" / libraries / "slurm-wlm"
        programs = [unpacked / name for name in ("usr/bin", "usr/sbin", "bin")]
        self.env = {
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}:{unpacked / libraries}",
            "SLURM_CONF": str(self.root / "slurm/slurm.conf"),
        }
        """What the engines' own commands need."""

        self.nodes = {name: Node(self, name) for name in NODES}
        self._set_up_the_login_node()
        self._set_up_ssh()
        self._start_slurm(plugins)
        self.make_ready()

    def run(self, *command: str | Path) -> str:
        return subprocess.check_output(command, env=self.env, stdin=subprocess.DEVNULL, text=True)

    def start(self, *command: str | Path) -> subprocess.Popen[bytes]:
        with (self.root / "console.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(command, env=self.env, cwd="/", **streams)

    def queue(self) -> list[str]:
        """The state of each job that Slurm has not finished with."""
        return self.run("squeue", "--noheader", "--format=%T").split()

    def finished_jobs(self) -> int:
        return len((self.root / "slurm/jobs.log").read_text().splitlines())

    def make_ready(self) -> None:
        """Boots the nodes that are down, and waits until all are idle."""
        for node in self.nodes.values():
            node.boot()

        def is_ready() -> bool:
            states = self.run("sinfo", "--noheader", "--Node", "--format=%T").split()
            return states == ["idle"] * len(NODES) and all(map(Node.takes_ssh, self.nodes.values()))

        try:
            wait_for("idle nodes", is_ready)
        except (TimeoutError, subprocess.CalledProcessError) as error:
            error.add_note((self.root / "console.log").read_text()[-4000:])
            raise

    def _set_up_the_login_node(self) -> None:
        socket.sethostname("login")
        self.run("mount", "--bind", os.environ["PARALLEL_TEST_TOOLS"], self.tools)
        self.run("ip", "link", "set", "lo", "up")
        # Slurm resolves no name while 127.0.0.1 is the only address.
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        hosts = {"localhost login": "127.0.0.1", "no-sshd": "127.0.0.99"} | NODES
        replacements = {
            "hosts": "".join(f"{address} {names}\n" for names, address in hosts.items()),
            "passwd": f"root:*:0:0::{self.root}/home:/bin/bash\n"
            "sshd:*:100:65534::/run/sshd:/bin/false\n"
            "nobody:*:65534:65534::/:/bin/false\n",
            "shadow": "",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        }
        for name, text in replacements.items():
            (self.root / name).write_text(text)
            self.run("mount", "--bind", self.root / name, f"/etc/{name}")
        self.run("mount", "-t", "tmpfs", "-o", "mode=755", "run", "/run")
        Path("/run/sshd").mkdir(mode=0o755)

    def _set_up_ssh(self) -> None:
        ssh = self.root / "ssh"
        for key in ("host_key", "user_key"):
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", ssh / key)
        (ssh / "known_hosts").write_text(f"{','.join(NODES)} {(ssh / 'host_key.pub').read_text()}")
        (ssh / "sshd_config").write_text(SSHD_CONFIG.format(ssh=ssh))
        self.ssh_config.write_text(SSH_CONFIG.format(ssh=ssh))

    def _start_slurm(self, plugins: Path) -> None:
        slurm = self.root / "slurm"
        nodes = "\n".join(
            f"NodeName={name} NodeAddr={address} Port={port} CPUs={CPUS_PER_NODE} RealMemory=2000"
            for port, (name, address) in enumerate(NODES.items(), 17001)
        )
        text = SLURM_CONF.format(slurm=slurm, plugins=plugins, nodes=nodes, partition=PARTITION)
        (slurm / "slurm.conf").write_text(text)
        self.run("mungekey", "--create", f"--keyfile={slurm}/munge.key")
        files = [f"--{kind}-file={slurm}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.start("munged", "--foreground", "--force", f"--socket={slurm}/munge.sock", *files)
        wait_for("munge", (slurm / "munge.sock").exists)
        self.start("slurmctld-wlm", "-D", "-i")


if __name__ == "__main__":
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | Cluster().env))
