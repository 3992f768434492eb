"""The wheel, the npm package and the bundle, each through its own installer, with no Rust."""

import json
import os
import shutil
import struct
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from support.client import McpClient

ROOT = Path(__file__).resolve().parents[2]
BUILD = [sys.executable, ROOT / "scripts/package/build.py"]
NAME = "parallel-subagents"
DEMO_PASSED = "launched 6, completed 6"


@pytest.fixture(scope="module")
def packages(binary):
    """Each package's path, by its extension."""
    out = Path(os.environ["PARALLEL_TEST_SCRATCH"]) / "packages"
    subprocess.run([*BUILD, "--out", out, binary], check=True)
    return {path.suffix: str(path) for path in out.iterdir()}


@pytest.fixture
def env(scratch, tools):
    installers = scratch.root / "installers"
    installers.mkdir()
    for path in ["base/bin/uv", "base/bin/uvx", "base/bin/npx", "pipx/bin/pipx"]:
        (installers / Path(path).name).symlink_to(tools / path)
    path = f"{scratch.home}/.local/bin:{installers}:{os.environ['PATH']}"
    assert not shutil.which("cargo", path=path) and not shutil.which("rustc", path=path)
    offline = {"UV_OFFLINE": "1", "npm_config_offline": "true"}
    return (
        scratch.base_env | offline | {"PATH": path, "npm_config_prefix": f"{scratch.home}/.local"}
    )


@pytest.fixture
def run(scratch, env):
    def run(*command, code=0):
        done = subprocess.run(command, cwd=scratch.project, env=env, text=True, capture_output=True)
        assert done.returncode == code, done
        return done.stdout + done.stderr

    return run


def registered(scratch):
    config = json.loads((scratch.home / ".claude.json").read_text())
    return Path(config["mcpServers"]["parallel"]["command"])


def npx(packages):
    return ["npx", "--yes", "--package", packages[".tgz"], NAME]


@pytest.mark.parametrize(
    ("installer", "kind"),
    [("uv tool install", ".whl"), ("pipx install", ".whl"), ("npm install --global", ".tgz")],
)
def test_an_installed_package_runs_and_registers_itself(installer, kind, packages, scratch, run):
    run(*installer.split(), packages[kind])

    assert DEMO_PASSED in run(NAME, "demo")
    assert "cache" not in run(NAME, "install", "claude")
    assert DEMO_PASSED in run(registered(scratch), "demo")


@pytest.mark.parametrize("runner", ["uvx", "uvx with links", "pipx run", "npx"])
def test_a_package_run_from_a_cache_registers_a_copy_that_outlives_it(
    runner, packages, scratch, run
):
    command = {
        "uvx": ["uvx", "--from", packages[".whl"], NAME],
        "uvx with links": ["uvx", "--link-mode", "symlink", "--from", packages[".whl"], NAME],
        "pipx run": ["pipx", "run", "--spec", packages[".whl"], NAME],
        "npx": npx(packages),
    }[runner]

    assert DEMO_PASSED in run(*command, "demo")
    assert "uv tool install" in run(*command, "install", "claude", "--print", code=2)
    assert "gets a copy" in run(*command, "install", "claude")

    for cache in [".cache", ".npm"]:
        shutil.rmtree(scratch.home / cache, ignore_errors=True)
    assert registered(scratch) == scratch.home / ".local/share" / NAME / "bin" / NAME
    assert DEMO_PASSED in run(registered(scratch), "demo")


def processes_with_home(home):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"HOME={home}".encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "how", ["npx, end of input", "npx, end of input and SIGKILL", "launcher, SIGKILL"]
)
def test_nothing_outlives_a_server_behind_the_npm_launcher(how, packages, scratch, env, run):
    started = scratch.outbox / "started"
    slow = ["sh", "-c", f"touch {started}; sleep 600"]
    scratch.configure("agents.slow", command=slow, writable=[str(scratch.outbox)])
    if how.startswith("launcher"):
        run("npm", "install", "--global", packages[".tgz"])
    command = [NAME] if how.startswith("launcher") else npx(packages)
    call = {"name": "run_parallel_subagents", "arguments": {"items": ["a"]}}

    with McpClient(command, env | scratch.server_env, scratch.project) as server:
        server.send({"id": 2, "method": "tools/call", "params": call})
        wait_until(started.exists)
        assert len(processes_with_home(scratch.home)) >= 3
        if how.endswith("SIGKILL"):
            server.process.kill()
        if how.startswith("npx"):
            server.process.stdin.close()

        wait_until(lambda: not processes_with_home(scratch.home))


def test_the_bundle_is_valid_and_its_entry_serves_a_call(packages, scratch, tools, run):
    mcpb, folder = tools / "mcpb/node_modules/.bin/mcpb", scratch.root / "Claude Extensions"
    run(mcpb, "unpack", packages[".mcpb"], folder)
    run(mcpb, "validate", folder / "manifest.json")
    # Claude Desktop unpacks every file with this mode.
    for path in filter(Path.is_file, folder.rglob("*")):
        path.chmod(0o600)
    # The library that hosts use fills in the entry.
    fill = """const [library, extensionPath, project] = process.argv.slice(1);
        const manifest = require(extensionPath + "/manifest.json");
        import(library).then((mcpb) => mcpb.getMcpConfigForManifest({
            manifest, extensionPath, systemDirs: {}, userConfig: { project }, pathSeparator: "/",
        })).then((entry) => console.log(JSON.stringify(entry)));"""
    library = tools / "mcpb/node_modules/@anthropic-ai/mcpb/dist/index.js"
    entry = json.loads(run("node", "-e", fill, library, folder, scratch.project))
    scratch.configure("agents.reader", command=["cat", "README.md"])
    env = scratch.base_env | scratch.server_env | entry["env"]

    with McpClient([entry["command"], *entry["args"]], env, Path("/")) as server:
        reply = server.run(items=["a"])

    assert reply["items"][0]["answer"] == "A project for a test."


def test_one_npm_package_holds_every_platform_and_names_the_one_it_lacks(scratch, run):
    headers = {
        "mac": b"\xcf\xfa\xed\xfe" + struct.pack("<I", 0x100000C),
        "arm": b"\x7fELF\x02\x01".ljust(18, b"\0") + struct.pack("<H", 183).ljust(46, b"\0"),
    }
    for name, header in headers.items():
        (scratch.project / name).write_bytes(header)

    made = run(*BUILD, "--out", ".", "mac", "arm").split()

    tags = [name.split("-none-")[1] for name in made if name.endswith(".whl")]
    assert tags == ["macosx_11_0_arm64.whl", "manylinux_2_17_aarch64.musllinux_1_1_aarch64.whl"]
    run("npm", "install", "--global", "--force", f"./{made[-2]}")
    held = (scratch.home / ".local/lib/node_modules" / NAME / "bin").glob(f"*/{NAME}")
    assert sorted(path.parent.name for path in held) == ["Darwin-arm64", "Linux-aarch64"]
    assert "no binary for Linux-x86_64" in run(NAME, code=1)
    assert "same platform" in run(*BUILD, "--out", ".", "mac", "mac", code=1)
    assert "not a Linux or macOS program" in run(*BUILD, "--out", ".", "README.md", code=1)


def test_the_registry_entry_fits_the_registrys_schema(tools, scratch, run):
    address = json.loads((ROOT / "server.json").read_text())["$schema"]
    version = address.split("/")[-2].replace("-", "_")
    with zipfile.ZipFile(next((tools / "schemas").glob("skillsaw-*.whl"))) as wheel:
        path = f"skillsaw/schemas/mcp_registry/v{version}/server.schema.json"
        schema = Path(wheel.extract(path, scratch.root))
    assert json.loads(schema.read_text())["$id"] == address

    run(tools / "sdks/bin/jsonschema", "--instance", ROOT / "server.json", schema)
