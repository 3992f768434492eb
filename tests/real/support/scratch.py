"""A throwaway home, project and state folder, and a server that runs in them."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from support.client import Json, McpClient
from support.model import MockModel

KEY = "made-up-key-7f3a9c51"

# For each preset: the variable that its key goes in, and a model name that its CLI accepts.
PRESETS = {
    "opencode": ("OPENAI_API_KEY", "mock-model"),
    "qwen": ("OPENAI_API_KEY", "mock-model"),
    "openhands": ("LLM_API_KEY", "mock-model"),
    "claude": ("ANTHROPIC_API_KEY", "claude-sonnet-4-5"),
    "codex": ("CODEX_API_KEY", "gpt-5.5"),
    "gemini": ("GEMINI_API_KEY", "gemini-2.5-pro"),
}
BUILTIN = ("OPENAI_API_KEY", "mock-model")


class Scratch:
    def __init__(self, root: Path, binary: Path) -> None:
        self.root = root
        self.binary = binary
        self.home = root / "home"
        self.project = root / "project"
        self.state = root / "state"
        self.config = root / "config.toml"
        # A folder that a test makes `writable`, to hear from its agent.
        self.outbox = root / "outbox"
        self.outbox.mkdir()
        self.home.mkdir()
        self.project.mkdir()
        self.config.touch()
        (self.project / "README.md").write_text("A project for a test.\n")
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", ".")
        self.git("commit", "--quiet", "--message=Start")

    @property
    def base_env(self) -> dict[str, str]:
        """All that a host is sure to hand to a server."""
        return {"HOME": str(self.home), "PATH": os.environ["PATH"]}

    @property
    def server_env(self) -> dict[str, str]:
        """The `env` entry of a host's MCP config."""
        return {
            "PARALLEL_CONFIG": str(self.config),
            "PARALLEL_STATE_DIR": str(self.state),
            "PARALLEL_WAIT": "300",
            "TEST_MODEL_KEY": KEY,
        }

    def git(self, *arguments: str) -> str:
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.project, env=self.base_env, text=True)

    def write(self, files: dict[str, str]) -> None:
        """Writes files in the project, by their relative paths."""
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)

    def configure(self, table: str, **settings: Any) -> None:
        """Appends a table to the server's config file."""
        lines = [f"{name} = {_toml(value)}\n" for name, value in settings.items()]
        with self.config.open("a") as config:
            config.writelines([f"[{table}]\n", *lines])

    def add_agent(self, preset: str, mock: MockModel, name: str = "sub", **settings: Any) -> None:
        """Adds an agent that runs the real CLI against `mock`, with `KEY`."""
        variable, model = BUILTIN if preset == "builtin" else PRESETS[preset]
        defaults = {
            "preset": preset,
            "model": model,
            "base_url": mock.base_url(preset),
            "credentials": {variable: {"env": "TEST_MODEL_KEY"}},
        }
        self.configure(f"agents.{name}", **(defaults | settings))

    def serve(self, **env: str) -> McpClient:
        return McpClient([str(self.binary)], self.base_env | self.server_env | env, self.project)

    def events(self, event: str) -> list[Json]:
        """The lines of the call log that record this event."""
        lines = (self.state / "calls.jsonl").read_text().splitlines()
        return [record for record in map(json.loads, lines) if record["event"] == event]


def results(reply: Json) -> list[Json]:
    """The items in a reply's `results_file`."""
    return [json.loads(line) for line in Path(reply["results_file"]).read_text().splitlines()]


def contents(folder: Path) -> dict[str, tuple[int, bytes]]:
    """The mode and bytes of every file below `folder`. A link's bytes are its target."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            bytes(path.readlink()) if path.is_symlink() else path.read_bytes(),
        )
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(v)}" for name, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
