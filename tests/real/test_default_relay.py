"""With no setting but a key, the relay sends a request just where the CLI itself would have."""

import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.calls import shell_call
from support.model import MockModel
from support.scratch import KEY, Scratch, results
from support.tls import PROXIED_HOST, authority, proxy_to
from support.wires import HttpError

PRESET_FILES = Path(__file__).parents[2] / "src/agent/presets"
CASES = [
    ("claude", "ANTHROPIC_API_KEY", "claude-sonnet-4-5", "api.anthropic.com/v1/messages"),
    ("codex", "CODEX_API_KEY", "gpt-5.5", "api.openai.com/v1/responses"),
    ("builtin", "OPENAI_API_KEY", "gpt-5.5", "api.openai.com/v1/responses"),
    (
        "opencode",
        "ANTHROPIC_API_KEY",
        "anthropic/claude-sonnet-4-5",
        "api.anthropic.com/v1/messages",
    ),
    ("openhands", "LLM_API_KEY", "anthropic/claude-sonnet-4-5", "api.anthropic.com/v1/messages"),
    (
        "gemini",
        "GEMINI_API_KEY",
        "gemini-2.5-pro",
        "generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:streamGenerateContent",
    ),
]
VENDOR_MODELS = {
    "anthropic": "claude-sonnet-4-5",
    "cerebras": "gpt-oss-120b",
    "deepseek": "deepseek-v4-pro",
    "gemini": "gemini-2.5-pro",
    "google": "gemini-2.5-pro",
    "groq": "openai/gpt-oss-120b",
    "mistral": "mistral-large-latest",
    "openai": "gpt-5.5",
    "openrouter": "anthropic/claude-sonnet-4.5",
    "xai": "grok-4.3",
}
VENDORS = [
    (preset, vendor, url)
    for preset in ("opencode", "openhands")
    for vendor, url in tomllib.loads((PRESET_FILES / f"{preset}.toml").read_text())[
        "vendors"
    ].items()
]


@pytest.mark.parametrize(("preset", "variable", "name", "url"), CASES, ids=[c[0] for c in CASES])
def test_the_key_reaches_its_provider_and_not_the_shell(
    scratch: Scratch, preset: str, variable: str, name: str, url: str
) -> None:
    host, _, path = url.partition("/")
    trusted = scratch.root / "own.pem"
    credentials = {variable: {"env": "TEST_MODEL_KEY"}}
    scratch.configure("agents.sub", preset=preset, model=name, credentials=credentials)

    with MockModel(tls=authority(trusted, [host])) as model, proxy_to(model.port) as (proxy, asked):
        call = shell_call(preset, "env >seen.txt")
        model.behaviour = lambda request: "I did." if request.tool_results else call
        # A company's proxy is often trusted through this variable alone.
        with scratch.serve(HTTPS_PROXY=proxy, NODE_EXTRA_CA_CERTS=str(trusted)) as server:
            reply = server.run(items=["Print your environment."], edit=True)

    assert reply["completed"] == 1, results(reply)
    assert f"{host}:443" in asked
    assert {(request.path, request.key) for request in model.requests} == {(f"/{path}", KEY)}
    seen = (scratch.project / "seen.txt").read_text()
    assert "PARALLEL_ITEM_INDEX=0" in seen and KEY not in seen and "[masked" not in seen


@pytest.mark.parametrize(("preset", "vendor", "url"), VENDORS)
def test_each_vendor_is_where_the_cli_has_it(
    scratch: Scratch, preset: str, vendor: str, url: str
) -> None:
    host = urlsplit(url).netloc
    trusted = scratch.root / "own.pem"
    variable = "GEMINI_API_KEY" if vendor == "google" else f"{vendor.upper()}_API_KEY"
    key = {"LLM_API_KEY" if preset == "openhands" else variable: {"env": "TEST_MODEL_KEY"}}
    agent = {"preset": preset, "model": f"{vendor}/{VENDOR_MODELS[vendor]}", "credentials": key}
    scratch.configure("agents.direct", relay=False, **agent)
    scratch.configure("agents.relayed", **agent)
    sent = {}

    with MockModel(tls=authority(trusted, [host])) as model, proxy_to(model.port) as (proxy, _):
        model.behaviour = lambda _: HttpError(401, "That is enough.")
        trust = {"NODE_EXTRA_CA_CERTS": str(trusted), "SSL_CERT_FILE": str(trusted)}
        for name in ("direct", "relayed"):
            with scratch.serve(HTTPS_PROXY=proxy, **trust) as server:
                reply = server.run(items=["Hello."], agent=name)
            assert model.requests, results(reply)
            first = model.requests[0]
            sent[name] = (first.path, first.key, first.body.get("model"))
            model.requests.clear()
            output = Path(reply["results_file"]).with_name("output.jsonl").read_text()
            assert ('"relayed"' in output) == (name == "relayed")

    assert sent["relayed"] == sent["direct"]


def test_the_relay_uses_the_agents_own_proxy_and_masks_what_a_tool_printed(
    scratch: Scratch,
) -> None:
    trusted = scratch.root / "own.pem"
    with MockModel(tls=authority(trusted)) as model, proxy_to(model.port) as (proxy, _):
        call = shell_call("builtin", "env")
        model.behaviour = lambda request: "I did." if request.tool_results else call
        with_password = proxy.replace("//", "//me:sesame@")
        scratch.configure(
            "agents.sub",
            preset="builtin",
            model="mock-model",
            base_url=f"https://{PROXIED_HOST}/v1",
            credentials={"OPENAI_API_KEY": {"env": "TEST_MODEL_KEY"}},
            env={"HTTPS_PROXY": with_password, "SSL_CERT_FILE": str(trusted)},
        )
        with scratch.serve() as server:
            reply = server.run(items=["Print your environment."], edit=True)

    assert reply["completed"] == 1, results(reply)
    [printed] = model.requests[-1].tool_results
    assert "[masked:HTTPS_PROXY]" in printed and "sesame" not in printed
