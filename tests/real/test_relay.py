"""The relay keeps the key from a subagent, and counts and limits what the subagent spends."""

import json
import re
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.calls import shell_call
from support.client import Json
from support.model import MockModel
from support.scratch import KEY, PRESETS, Scratch, contents, results
from support.wires import INPUT_TOKENS, OUTPUT_TOKENS, HttpError, Reply, Request

AGENT = Path(__file__).parent / "support" / "relay_agent.py"
MASK = "[masked:MODEL_KEY]"
PER_REQUEST = INPUT_TOKENS + OUTPUT_TOKENS
PATIENCE = 60


def add_script(scratch: Scratch, url: str, **settings: object) -> None:
    scratch.configure(
        "agents.script",
        command=[sys.executable, str(AGENT)],
        base_url=f"{url}/v1",
        credentials={"MODEL_KEY": {"env": "TEST_MODEL_KEY"}},
        relay=True,
        **settings,
    )


def run(scratch: Scratch, *items: str, **arguments: object) -> Json:
    with scratch.serve() as server:
        return server.run(items=items, **arguments)


def answer(scratch: Scratch, item: str) -> str:
    reply = run(scratch, item)
    assert reply["completed"] == 1, reply
    return results(reply)[0]["answer"]


def usage(requests: int) -> Json:
    return {"input_tokens": requests * INPUT_TOKENS, "output_tokens": requests * OUTPUT_TOKENS}


def relayed(reply: Json) -> list[Json]:
    lines = Path(reply["results_file"]).with_name("output.jsonl").read_text().splitlines()
    return [exchange for line in lines for exchange in json.loads(line).get("relayed", [])]


@contextmanager
def upstream(
    respond: Callable[[BaseHTTPRequestHandler], None], tls: ssl.SSLContext | None = None
) -> Iterator[str]:
    """A server for responses that the mock model cannot give."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            respond(self)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_clis_shell_never_sees_the_key(scratch: Scratch, model: MockModel, preset: str) -> None:
    # The file has the environment as it was, while the relay masks what the model sends back.
    command = "env | tee seen.txt"
    ports: set[int] = set()

    def behave(request: Request) -> Reply:
        ports.update(listening_ports())
        return "I printed it." if request.tool_results else shell_call(preset, command)

    model.behaviour = behave
    scratch.add_agent(preset, model, relay=True)
    before = listening_ports()

    # Nothing listens there, so the relay has to be reached without the proxy.
    proxy = "http://127.0.0.1:9"

    with scratch.serve(HTTP_PROXY=proxy, http_proxy=proxy) as server:
        reply = server.run(items=["Print your environment."], edit=True)
        [port] = ports - before
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))

    assert (reply["completed"], reply["warnings"]) == (1, []), reply
    seen = (scratch.project / "seen.txt").read_text()
    [printed] = model.requests[-1].tool_results
    for text in (seen, printed):
        assert "PARALLEL_ITEM_INDEX=0" in text
        assert KEY not in text
    assert [request.key for request in model.requests] == [KEY, KEY]
    assert {name: reply["usage"][name] for name in usage(2)} == usage(2)


def listening_ports() -> set[int]:
    """Those of the test's own network namespace."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(row[1].partition(":")[2], 16) for row in rows if row[3] == "0A"}


def test_only_this_attempts_token_is_taken(scratch: Scratch, model: MockModel) -> None:
    add_script(scratch, model.url, writable=[str(scratch.outbox)])
    scratch.configure("limits", max_parallel=1)
    kept = scratch.outbox / "token"
    first = f"open('{kept}', 'w').write(TOKEN); print(post().status)"
    tokens = f"open('{kept}').read(), '', 'wrong', TOKEN[:-1], 'x' + TOKEN, TOKEN"
    second = f"print(*[post(token=token).status for token in ({tokens})])"

    reply = run(scratch, first, second)

    assert [row["answer"] for row in results(reply)] == ["200", "401 401 401 401 401 200"]
    assert re.fullmatch(r"relay-[0-9a-f]{32}", kept.read_text())
    assert [request.key for request in model.requests] == [KEY, KEY]


def test_the_token_is_dead_by_the_time_verify_runs(scratch: Scratch, model: MockModel) -> None:
    add_script(scratch, model.url)
    scratch.configure("limits", attempts=1)
    connect = "import socket; socket.create_connection(('127.0.0.1', int(input())))"

    reply = run(scratch, "post().read(); print(URL.port)", verify=f'python3 -c "{connect}"')

    assert "ConnectionRefusedError" in results(reply)[0]["detail"], reply


def test_a_request_stays_under_base_url(scratch: Scratch) -> None:
    asked: list[str] = []

    def respond(handler: BaseHTTPRequestHandler) -> None:
        asked.append(handler.path)
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n{}")

    with upstream(respond) as url:
        add_script(scratch, url)
        inside = ["/v1", "/v1/models?limit=1"]
        outside = ["/keys", "/v1beta/keys", "/v1/../keys", "/v1/%2E%2e/keys", f"{url}/v1/models"]
        statuses = answer(scratch, f"print(*[post(path).status for path in {inside + outside}])")

    assert statuses.split() == ["200"] * len(inside) + ["403"] * len(outside)
    assert asked == inside


@pytest.mark.parametrize(
    "rest",
    [
        b"content-length: 2\n\n{}",
        b"content-length: 2\n\r\n{}",
        b"transfer-encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
        b"expect: 100-continue\r\ncontent-length: 2\r\n\r\n{}",
        b"content-length: 0\r\n\r\n",
    ],
    ids=["line-feeds", "mixed", "chunked", "expect", "empty"],
)
def test_a_request_arrives_with_its_length_however_it_was_framed(
    scratch: Scratch, rest: bytes
) -> None:
    def respond(handler: BaseHTTPRequestHandler) -> None:
        handler.wfile.write(
            f"HTTP/1.0 200 OK\r\n\r\ngot {handler.headers['Content-Length']}".encode()
        )

    item = f"""import socket
s = socket.create_connection((URL.hostname, URL.port))
s.sendall(b'POST /v1 HTTP/1.1\\r\\nx-api-key: ' + TOKEN.encode() + b'\\r\\n' + {rest!r})
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())"""

    with upstream(respond) as url:
        add_script(scratch, url)
        assert f"got {2 if b'{' in rest else 0}" in answer(scratch, item)


def test_a_large_request_hears_why_it_was_refused(scratch: Scratch, model: MockModel) -> None:
    add_script(scratch, model.url)
    wrong_token = "post(text='x' * (16 << 20), token='wrong').status"

    said = answer(scratch, f"print({wrong_token}, post(text='x' * (140 << 20)).status)")

    assert (said, model.requests) == ("401 413", [])


def test_a_response_that_breaks_off_does_not_pass_for_whole(scratch: Scratch) -> None:
    def respond(handler: BaseHTTPRequestHandler) -> None:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")

    with upstream(respond) as url:
        add_script(scratch, url)
        said = answer(scratch, "try: print(post().read())\nexcept Exception as e: print(repr(e))")

    assert said.startswith(("IncompleteRead", "RemoteDisconnected")), said


def test_the_key_goes_over_tls_only_to_a_trusted_upstream(scratch: Scratch, tools: Path) -> None:
    keys: list[str] = []

    def respond(handler: BaseHTTPRequestHandler) -> None:
        keys.append(handler.headers["Authorization"])
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")

    make = (
        "req -x509 -newkey rsa:2048 -noenc -subj /CN=mock -keyout key.pem -out cert.pem"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    subprocess.run([tools / "base/bin/openssl", *make.split()], cwd=scratch.root, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(scratch.root / "cert.pem", scratch.root / "key.pem")

    with upstream(respond, tls) as url:
        add_script(scratch, url)
        assert (answer(scratch, "print(post().status)"), keys) == ("502", [])
        with scratch.serve(SSL_CERT_FILE=str(scratch.root / "cert.pem")) as server:
            reply = server.run(items=["print(post().status)"])

    assert (reply["items"][0]["answer"], keys) == ("200", [f"Bearer {KEY}"])


def test_no_redirect_is_followed_or_passed_on(scratch: Scratch, model: MockModel) -> None:
    with MockModel() as other:
        location = {"Location": f"{other.url}/v1/chat/completions"}
        model.behaviour = lambda _: HttpError(307, headers=location)
        add_script(scratch, model.url)
        said = answer(scratch, "r = post(); print(r.status, r.getheader('location'), r.read())")

    assert said.startswith("400 None") and "no redirect is followed" in said
    assert (len(model.requests), other.requests) == (1, [])


def test_an_event_arrives_before_the_next_is_sent_and_a_split_key_is_masked(
    scratch: Scratch,
) -> None:
    seen = threading.Event()

    def respond(handler: BaseHTTPRequestHandler) -> None:
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        if handler.path == "/v1/seen":
            return seen.set()
        handler.wfile.write(f"data: first\n\ndata: {KEY[:9]}".encode())
        if seen.wait(PATIENCE):
            handler.wfile.write(f"{KEY[9:]} second\n\ndata: {KEY[:4]}".encode())

    with upstream(respond) as url:
        add_script(scratch, url)
        said = answer(scratch, "r = post(); a = r.read(13); post('/v1/seen'); show(a + r.read())")

    assert said[::-1] == f"data: first\n\ndata: {MASK} second\n\ndata: {KEY[:4]}"


def test_an_error_that_quotes_the_key_is_masked(scratch: Scratch, model: MockModel) -> None:
    model.behaviour = lambda _: HttpError(500, f"No luck with {KEY}", headers={"X-Key": KEY})
    add_script(scratch, model.url)

    said = answer(scratch, "r = post(); show(r.getheader('x-key').encode() + r.read())")[::-1]

    assert said.startswith(MASK) and f"No luck with {MASK}" in said


@pytest.mark.parametrize(
    ("status", "code", "reason"), [(401, None, "auth"), (429, "insufficient_quota", "quota")]
)
def test_the_first_refusal_of_the_key_ends_the_item(
    scratch: Scratch, model: MockModel, status: int, code: str | None, reason: str
) -> None:
    model.behaviour = lambda _: HttpError(status, f"Not with {KEY}", code)
    add_script(scratch, model.url)

    reply = run(scratch, "while True: post().read()")

    [row] = results(reply)
    assert (reply["stop_reason"], row["reason"], len(model.requests)) == (reason, reason, 1)
    assert f"Not with {MASK}" in row["detail"]
    assert not any(KEY.encode() in data for _, data in contents(scratch.state).values())


def test_a_rate_limit_or_a_403_is_left_to_the_agent(scratch: Scratch, model: MockModel) -> None:
    replies: list[Reply] = [HttpError(429, headers={"Retry-After": "7"}), HttpError(403), "done"]
    model.behaviour = lambda _: replies.pop(0)
    add_script(scratch, model.url)

    said = answer(scratch, "print(post().getheader('retry-after'), post().status, post().status)")

    assert said == "7 403 200"


def test_a_cli_that_would_retry_gets_one_request(scratch: Scratch, model: MockModel) -> None:
    # OpenCode tries a 429 six times.
    model.behaviour = lambda _: HttpError(429, "Insufficient balance")
    scratch.add_agent("opencode", model, relay=True)

    reply = run(scratch, "Say hello.")

    assert (reply["stop_reason"], len(model.requests)) == ("quota", 1), reply


@pytest.mark.parametrize(
    "limit", [{"max_tokens": 2 * PER_REQUEST + 1}, {"max_cost_usd": 0.5}], ids=["tokens", "cost"]
)
def test_the_budget_stops_an_item_in_mid_run(
    scratch: Scratch, model: MockModel, limit: Json
) -> None:
    # A request costs $0.20.
    add_script(scratch, model.url, prices={"input": 1000, "output": 5000})
    scratch.configure("limits", max_parallel=1, **limit)

    reply = run(scratch, "while True: post().read()", "print('never launched')")

    assert (reply["state"], reply["stop_reason"]) == ("stopped", "budget"), reply
    assert [row["status"] for row in results(reply)] == ["cancelled", "pending"]
    assert len(model.requests) == 3
    assert reply["usage"] == pytest.approx(usage(3) | {"cost_usd": 0.6})


def test_items_that_run_together_share_the_budget(scratch: Scratch, model: MockModel) -> None:
    # A free first item leaves room for three at once. Each of those spends less than the budget,
    # then makes only requests that cost nothing.
    together = threading.Barrier(3, timeout=PATIENCE)

    def behave(request: Request) -> Reply:
        if request.text == "free":
            return HttpError(500)
        together.wait()
        return "done"

    model.behaviour = behave
    add_script(scratch, model.url)
    scratch.configure("limits", max_tokens=3 * PER_REQUEST, timeout=f"{PATIENCE}s")
    spender = "post().read()\nwhile True: post(text='free').read()"

    reply = run(scratch, "print('free')", *[spender] * 3)

    assert (reply["stop_reason"], reply["cancelled"]) == ("budget", 3), reply
    assert reply["usage"] == usage(3)


def test_the_answer_that_crosses_the_budget_is_kept(scratch: Scratch, model: MockModel) -> None:
    add_script(scratch, model.url)
    scratch.configure("limits", max_tokens=1)

    reply = run(scratch, "print(json.load(post())['choices'][0]['message']['content'])")

    assert (reply["state"], reply["items"][0]["answer"]) == ("finished", "done"), reply
    assert reply["usage"] == usage(1)


def test_records_hold_status_and_sizes_and_no_body(scratch: Scratch, model: MockModel) -> None:
    replies: list[Reply] = [HttpError(500, "error-body"), "answer-body"]
    model.behaviour = lambda _: replies.pop(0)
    add_script(scratch, model.url)
    ask = "post('/v1/chat/completions?' + 'query' + '-text', 'request' + '-body')"

    reply = run(scratch, f"print(*[len({ask}.read()) for _ in range(2)])")

    failed, answered = map(int, reply["items"][0]["answer"].split())
    sent = {
        "path": "/v1/chat/completions",
        "request_bytes": len(json.dumps(model.requests[0].body)),
    }
    assert relayed(reply) == [
        sent | {"status": 500, "response_bytes": failed},
        sent | {"status": 200, "response_bytes": answered, "usage": usage(1)},
    ]
    stored = b"".join(data for _, data in contents(scratch.state).values())
    assert re.findall(rb"(?:error|answer|request)-body|query-text", stored) == []


def test_an_agent_with_no_upstream_is_refused(scratch: Scratch) -> None:
    scratch.configure("agents.sub", preset="claude", relay=True)

    with scratch.serve() as server:
        result = server.call(items=["Say hello."])

    assert result["isError"]
    assert re.search("relay.*base_url.*ANTHROPIC_API_KEY", result["content"][0]["text"], re.S)
