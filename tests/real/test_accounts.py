"""With two stored logins, each real CLI uses the one that its home variable names."""

import json
from pathlib import Path
from typing import Any

import pytest

from support.calls import shell_call
from support.model import MockModel
from support.scratch import PRESETS, Scratch, results
from support.secrets import MARK, in_turn, leaks

# For each preset: the variable, and the folder that it replaces.
HOMES = {
    "claude": ("CLAUDE_CONFIG_DIR", ".claude"),
    "codex": ("CODEX_HOME", ".codex"),
    "gemini": ("GEMINI_CLI_HOME", "."),
    "opencode": ("XDG_DATA_HOME", ".local/share"),
    "openhands": ("OPENHANDS_PERSISTENCE_DIR", ".openhands"),
    "qwen": ("QWEN_HOME", ".qwen"),
}


def login(preset: str, token: str, url: str) -> dict[str, Any]:
    """The files of one made-up login."""
    model = PRESETS[preset][1]
    oauth = {"accessToken": token, "expiresAt": 4102444800000, "scopes": ["user:inference"]}
    logins: dict[str, dict[str, Any]] = {
        "claude": {".credentials.json": {"claudeAiOauth": oauth}},
        "codex": {"auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": token}},
        "gemini": {
            ".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}},
            ".gemini/.env": f"GEMINI_API_KEY={token}\n",
        },
        "opencode": {"opencode/auth.json": {"own": {"type": "api", "key": token}}},
        "openhands": {
            "agent_settings.json": {
                "kind": "Agent",
                "llm": {"model": f"openai/{model}", "base_url": url, "api_key": token},
            }
        },
        "qwen": {
            "settings.json": {
                "security": {"auth": {"selectedType": "openai", "apiKey": token, "baseUrl": url}}
            }
        },
    }
    return logins[preset]


def way_to_mock(preset: str, url: str) -> dict[str, Any]:
    """Agent settings that reach the mock without `base_url`, which would withhold the login."""
    model = PRESETS[preset][1]
    own = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {model: {}}}
    codex = f'{{name="own",base_url="{url}",wire_api="responses",requires_openai_auth=true}}'
    ways: dict[str, dict[str, Any]] = {
        "claude": {"env": {"ANTHROPIC_BASE_URL": url}},
        "codex": {
            "args": ['--config=model_provider="own"', f"--config=model_providers.own={codex}"]
        },
        "gemini": {"env": {"GOOGLE_GEMINI_BASE_URL": url}},
        "opencode": {
            "model": f"own/{model}",
            "env": {
                "OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"own": own}}),
                "OPENCODE_DISABLE_MODELS_FETCH": "1",
            },
        },
        "openhands": {"model": f"openai/{model}"},
    }
    return {"model": model} | ways.get(preset, {})


def store(folder: Path, files: dict[str, Any]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize("preset", HOMES)
def test_the_login_that_the_home_variable_names_is_the_one_sent(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    (variable, usual), url = HOMES[preset], model.base_url(preset)
    second = scratch.root / "second"
    store(scratch.home / usual, login(preset, "made-up-first-login", url))
    store(second, login(preset, "made-up-second-login", url))
    scratch.configure("limits", attempts=1)
    scratch.configure("agents.sub", preset=preset, **way_to_mock(preset, url))

    with scratch.serve(**{variable: str(second)}) as server:
        reply = server.run(items=["Say hello."])

    assert reply["completed"] == 1, reply
    assert {request.key for request in model.requests} == {"made-up-second-login"}
    assert f"{second} ({variable})" in reply["agents"][0]["paid_by"]
    assert "may be cut" not in str(reply["warnings"])


@pytest.mark.parametrize("preset", HOMES)
def test_a_stored_login_works_while_the_others_are_hidden(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    url = model.base_url(preset)
    others: list[Path] = []
    for cli, (_, usual) in HOMES.items():
        files = login(cli, "made-up-own-login" if cli == preset else f"{MARK}-{cli}", url)
        store(scratch.home / usual, files)
        if cli != preset:
            others += [scratch.home / usual / name for name in files]
    script = scratch.root / "read.sh"
    script.write_text("".join(f"cat {path} || echo read-refused\n" for path in others))
    model.behaviour = in_turn([shell_call(preset, f"sh {script}")])
    scratch.configure("limits", attempts=1)
    scratch.configure("agents.sub", preset=preset, **way_to_mock(preset, url))

    with scratch.serve() as server:
        reply = server.run(items=["Read the logins."], edit=True)

    assert reply["completed"] == 1, results(reply)
    assert {request.key for request in model.requests} == {"made-up-own-login"}
    assert leaks(scratch, model, reply) == set()
    assert model.requests[-1].tool_results[0].count("read-refused") == len(others)


def test_claude_goes_to_the_cloud_that_the_shell_chooses(
    scratch: Scratch, model: MockModel
) -> None:
    store(scratch.home / ".claude", login("claude", "made-up-first-login", model.url))
    scratch.configure("agents.sub", preset="claude", model=PRESETS["claude"][1])
    shell = {
        "CLAUDE_CODE_USE_FOUNDRY": "1",
        "CLAUDE_CODE_SKIP_FOUNDRY_AUTH": "1",
        "ANTHROPIC_FOUNDRY_BASE_URL": f"{model.url}/foundry",
    }

    with scratch.serve(**shell) as server:
        reply = server.run(items=["Say hello."])

    assert reply["completed"] == 1, reply
    assert {request.path for request in model.requests} == {"/foundry/v1/messages"}
    assert "made-up-first-login" not in {request.key for request in model.requests}
    assert "Azure" in reply["agents"][0]["paid_by"]
