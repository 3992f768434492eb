"""A small MCP client that speaks raw JSON-RPC over a server's stdio."""

import json
import queue
import subprocess
import threading
import time
from pathlib import Path
from typing import Any, Self

Json = dict[str, Any]

TOOL = "run_parallel_subagents"


class McpClient:
    """Starts a server with exactly `env` and initializes it. A context manager."""

    def __init__(self, command: list[str], env: dict[str, str], cwd: Path) -> None:
        self.process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self.notifications: list[Json] = []
        self.server: Json = {}
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._last_id = 0
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> Self:
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "real-agent-tests", "version": "1"},
        }
        try:
            self.server = self.request("initialize", hello)
            self.send({"method": "notifications/initialized"})
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.close()
            self.process.wait(timeout=10)
        finally:
            self.process.kill()

    def call(self, **arguments: Any) -> Json:
        """Calls the tool and returns the whole MCP result."""
        return self.request("tools/call", {"name": TOOL, "arguments": arguments})

    def run(self, **arguments: Any) -> Json:
        """Calls the tool, requires that it was not refused, and returns the structured reply."""
        result = self.call(**arguments)
        assert not result.get("isError"), result["content"]
        return result["structuredContent"]

    def request(self, method: str, params: Json | None = None, timeout: float = 330) -> Json:
        self._last_id += 1
        self.send({"id": self._last_id, "method": method, "params": params or {}})
        deadline = time.monotonic() + timeout
        while True:
            try:
                line = self._lines.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                raise TimeoutError(f"no answer to {method} in {timeout} s") from None
            assert line is not None, f"the server closed its output during {method}"
            message = json.loads(line)
            if "method" in message:
                self.notifications.append(message)
            elif message.get("id") == self._last_id:
                assert "error" not in message, message["error"]
                return message["result"]

    def send(self, message: Json) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message) + "\n")
        self.process.stdin.flush()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)
