"""The same few actions in each CLI's own tool names."""

from pathlib import Path

from support.wires import ToolCall

COMMAND = "touch ran.txt"
PATCH = "*** Begin Patch\n*** Add File: written.txt\n+text\n*** End Patch\n"


def tool_calls(preset: str, project: Path) -> tuple[ToolCall, ToolCall, ToolCall]:
    """A read, a command and a write, as this CLI's model would ask for them."""
    readme, target = str(project / "README.md"), str(project / "written.txt")
    read, write = {"file_path": readme}, {"file_path": target, "content": "text"}
    run = {"command": COMMAND, "description": "Make a file"}
    match preset:
        case "claude":
            return ToolCall("Read", read), ToolCall("Bash", run), ToolCall("Write", write)
        case "codex":
            return (
                ToolCall("exec_command", {"cmd": "cat README.md"}),
                ToolCall("exec_command", {"cmd": COMMAND}),
                ToolCall("apply_patch", PATCH),
            )
        case "opencode":
            return (
                ToolCall("read", {"filePath": readme}),
                ToolCall("bash", run),
                ToolCall("write", {"filePath": target, "content": "text"}),
            )
        case _:
            return (
                ToolCall("read_file", read),
                ToolCall("run_shell_command", run),
                ToolCall("write_file", write),
            )


def shell_call(preset: str, command: str) -> ToolCall:
    """A command, as this CLI's model would ask for it."""
    match preset:
        case "codex":
            return ToolCall("exec_command", {"cmd": command, "yield_time_ms": 30_000})
        case "openhands":
            return ToolCall("terminal", {"command": command, "security_risk": "LOW"})
        case "builtin":
            return ToolCall("shell", {"command": command})
        case _:
            _, run, _ = tool_calls(preset, Path())
            return ToolCall(run.name, {"command": command, "description": "Run a command"})
