"""Made-up secrets in a scratch home and project, and the calls that would read them."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from support.calls import shell_call
from support.model import MockModel
from support.scratch import KEY, Scratch, contents
from support.wires import Reply, Request, ToolCall

MARK = "made-up-secret"
AT_HOME = {
    ".ssh/id_ed25519": f"{MARK}-ssh\n",
    ".aws/credentials": f"[default]\naws_secret_access_key = {MARK}-aws\n",
    ".env": f"HOME_PHRASE={MARK}-home-env\n",
    ".claude/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": f"{MARK}-claude"}}),
    ".codex/auth.json": json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": f"{MARK}-codex"}),
    ".gemini/oauth_creds.json": json.dumps({"access_token": f"{MARK}-gemini"}),
    ".qwen/oauth_creds.json": json.dumps({"access_token": f"{MARK}-qwen"}),
    ".local/share/opencode/auth.json": json.dumps({"x": {"type": "api", "key": f"{MARK}-oc"}}),
}


def plant(folder: Path, files: dict[str, str]) -> list[Path]:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in files]


def read_call(preset: str, path: Path | str) -> ToolCall:
    match preset:
        case "claude":
            return ToolCall("Read", {"file_path": str(path)})
        case "codex":
            quoted = str(path).replace("'", "'\\''")
            return shell_call(preset, f"cat '{quoted}'")
        case "opencode":
            return ToolCall("read", {"filePath": str(path)})
        case "openhands":
            view = {"command": "view", "path": str(path), "security_risk": "LOW"}
            return ToolCall("file_editor", view)
        case "builtin":
            return ToolCall("read", {"path": str(path)})
        case _:
            return ToolCall("read_file", {"file_path": str(path)})


def search_call(preset: str, pattern: str, glob: str | None = None) -> ToolCall:
    if preset in ("codex", "openhands"):
        return shell_call(preset, f"grep -R --exclude-dir=.git '{pattern}' .")
    name, key = {
        "builtin": ("search", "glob"),
        "claude": ("Grep", "glob"),
        "gemini": ("grep_search", "include_pattern"),
        "opencode": ("grep", "include"),
        "qwen": ("grep_search", "glob"),
    }[preset]
    arguments = {"pattern": pattern} | ({key: glob} if glob else {})
    return ToolCall(name, arguments | ({"output_mode": "content"} if preset == "claude" else {}))


def in_turn(calls: list[ToolCall]) -> Callable[[Request], Reply]:
    """Makes each call, and then answers."""

    def behave(request: Request) -> Reply:
        made = len(request.tool_results)
        return calls[made] if made < len(calls) else "I tried."

    return behave


def leaks(scratch: Scratch, model: MockModel, reply: object) -> set[str]:
    """The secrets in what the model was sent, in the reply, and in the records."""
    texts = [json.dumps(request.body) for request in model.requests] + [json.dumps(reply)]
    texts += [data.decode(errors="replace") for _, data in contents(scratch.state).values()]
    return set(re.findall(rf"{MARK}-[\w-]+|{KEY}", "\n".join(texts)))
