"""A loopback model endpoint whose answers come from a Python callback."""

import json
import ssl
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from support.endings import with_ending
from support.wires import HttpError, Raw, Reply, Request, Verbatim, wire_for

Behaviour = Callable[[Request], Reply]


class MockModel:
    """Serves all four model APIs on one port. A context manager.

    `behaviour` is called on the request's own thread, so it may block. If it raises, the agent
    gets a 400 and the exception is raised again when the context ends.
    """

    def __init__(
        self, behaviour: Behaviour = lambda _: "done", tls: ssl.SSLContext | None = None
    ) -> None:
        self.behaviour = behaviour
        self.headers: Callable[[], dict[str, str]] = dict
        """What a streamed answer has besides its type."""
        self.requests: list[Request] = []
        self.errors: list[Exception] = []
        self._server = _Server(self)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def base_url(self, preset: str) -> str:
        """The `base_url` for a preset. Two of the CLIs add the API version themselves."""
        return self.url if preset in ("claude", "gemini") else f"{self.url}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        if self.errors:
            raise self.errors[0]

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        try:
            return self.behaviour(request)
        except Exception as error:
            self.errors.append(error)
            return HttpError(400, "the test's callback failed")


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, model: MockModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Agents are killed mid-request on purpose, so a broken connection is no fault.
        error = sys.exception()
        if isinstance(error, Exception) and not isinstance(error, ConnectionError | ssl.SSLError):
            self.model.errors.append(error)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def do_GET(self) -> None:
        self._send(404, "")

    do_HEAD = do_GET

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            return self._send(200, json.dumps({"input_tokens": 1, "totalTokens": 1}))
        wire = wire_for(path)
        if wire is None:
            return self._send(404, "")

        request = wire.read(path, json.loads(raw))
        request.path, request.size = path, len(raw)
        request.key = (
            self.headers.get("x-api-key")
            or self.headers.get("x-goog-api-key")
            or self.headers.get("Authorization", "").removeprefix("Bearer ")
            or None
        )
        reply = self.server.model.answer(request)
        if isinstance(reply, Raw):
            return self._send(reply.status, reply.text, reply.headers)
        if isinstance(reply, HttpError):
            return self._send(reply.status, json.dumps(wire.error(reply)), reply.headers)
        if isinstance(reply, Verbatim):
            return self._send(200, json.dumps(reply.body))
        if not request.stream:
            return self._send(200, json.dumps(with_ending(wire.whole(request, reply), reply)))
        stream = "".join(_event(with_ending(e, reply)) for e in wire.events(request, reply))
        self._send(200, stream, {"Content-Type": "text/event-stream"} | self.server.model.headers())

    def _send(self, status: int, body: str, headers: dict[str, str] | None = None) -> None:
        data = body.encode()
        self.send_response(status)
        defaults = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        for name, value in (defaults | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _event(event: dict[str, Any] | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
