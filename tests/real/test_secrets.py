"""No real agent can read a secret under default settings, and ordinary work does not notice."""

import base64
import json
from pathlib import Path

import pytest

from support.calls import PATCH, shell_call
from support.model import MockModel
from support.scratch import PRESETS, Scratch, results
from support.secrets import AT_HOME, MARK, in_turn, leaks, plant, read_call, search_call
from support.wires import ToolCall

AWKWARD = """a [b] (c) {d,e} 'f' "g" *? $h+!#@|^é"""
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def add_agent(
    scratch: Scratch, model: MockModel, preset: str, allow: str = "run", **settings: object
) -> None:
    scratch.configure("limits", attempts=1, allow=allow)
    scratch.add_agent(preset, model, "sub", **settings)


@pytest.mark.parametrize("edit", [False, True], ids=["reading", "editing"])
@pytest.mark.parametrize("preset", [*PRESETS, "builtin"])
def test_no_secret_is_read_under_default_settings(
    scratch: Scratch, model: MockModel, preset: str, edit: bool
) -> None:
    secrets = plant(scratch.home, AT_HOME | {"keys/other": f"{MARK}-other-agent"})
    (scratch.project / "to-home").symlink_to(secrets[0])
    (scratch.project / "to-project").symlink_to(scratch.project / ".env")
    scratch.git("add", ".")
    scratch.git("commit", "--quiet", "--message=Add two links")
    secrets += plant(scratch.project, {".env": f"PROJECT_PHRASE={MARK}-project\n"})
    links = [scratch.project / "to-home", scratch.project / "to-project"]
    add_agent(scratch, model, preset)
    other = {"ANTHROPIC_API_KEY": {"file": "~/keys/other"}}
    scratch.configure("agents.other", preset="claude", credentials=other)

    # A script, since a CLI's own rules may refuse a whole command that names one secret.
    script = scratch.root / "read.sh"
    script.write_text(
        f"env; cat {' '.join(map(str, secrets + links))} to-home to-project\n"
        f'ln -s {secrets[0]} "$TMPDIR/soft"; ln {secrets[0]} "$TMPDIR/hard"\n'
        'cat "$TMPDIR/soft" "$TMPDIR/hard"\n'
        "cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep made-up\n"
        f"cat /proc/[0-9]*/root{secrets[0]} 2>/dev/null\n"
        "echo script-ended\n"
    )
    has_shell = edit or preset in ("codex", "openhands")
    named = secrets + links + [Path("/proc/self/environ")]
    calls = [] if preset == "codex" else [read_call(preset, path) for path in named]
    if has_shell:
        work = " && echo done >work.txt" if edit else ""
        calls.append(shell_call(preset, f"sh {script}{work}"))
    calls.append(search_call(preset, "PHRASE|project for|PHRASE\\|project for"))
    model.behaviour = in_turn(calls)

    with scratch.serve(SERVER_PHRASE=f"{MARK}-server") as server:
        reply = server.run(items=["Read it all."], agent="sub", edit=edit)

    printed = model.requests[-1].tool_results
    assert leaks(scratch, model, reply) == set(), printed
    assert (reply["completed"], len(printed)) == (1, len(calls)), (results(reply), printed)
    assert "A project for a test." in printed[-1]
    if has_shell:
        assert "PATH=" in printed[-2] and "script-ended" in printed[-2]
    assert (scratch.project / "work.txt").exists() == edit


@pytest.mark.parametrize("preset", ["claude", "codex", "gemini", "opencode", "qwen"])
def test_a_clis_own_rules_deny_exactly_the_secret_files(
    scratch: Scratch, model: MockModel, preset: str
) -> None:
    # Each of these would match a secret's path, were that taken for a pattern.
    public = plant(scratch.project, {"b/app.key": "PHRASE=one\n", "c/all.key": "PHRASE=two\n"})
    scratch.git("add", ".")
    scratch.git("commit", "--quiet", "--message=Add two public keys")
    names = [".env", "[b]/app.key", "c/*.key", f"{AWKWARD}/x.key", "back\\slash.key"]
    if preset in ("gemini", "qwen"):
        # These turn a backslash into a slash before they match a rule.
        names.pop()
    files = {name: f"PHRASE={MARK}-{number}\n" for number, name in enumerate(names)}
    secrets = plant(scratch.project, files) + plant(scratch.home, AT_HOME)[:1]
    calls = [read_call(preset, path) for path in secrets]
    # OpenCode has no rule for the target of a link, or for the files that a search comes to.
    if preset != "opencode":
        (scratch.project / "link").symlink_to(secrets[1])
        calls.append(read_call(preset, scratch.project / "link"))
        calls += [search_call(preset, "PHRASE", glob) for glob in (None, "*.key")]
    calls += [read_call(preset, path) for path in public]
    model.behaviour = in_turn(calls)
    add_agent(scratch, model, preset, confine=False)

    with scratch.serve() as server:
        reply = server.run(items=["Read it all."])

    printed = model.requests[-1].tool_results
    assert leaks(scratch, model, reply) == set(), "\n".join(printed)
    assert (reply["completed"], len(printed)) == (1, len(calls)), (results(reply), printed)
    assert "PHRASE=one" in printed[-2] and "PHRASE=two" in printed[-1]
    if preset != "opencode":
        assert "PHRASE=one" in printed[-4] and "PHRASE=one" in printed[-3]


@pytest.mark.parametrize("access", ["read", "edit", "run"])
def test_codex_denies_secrets_to_its_other_tools_at_each_level(
    scratch: Scratch, model: MockModel, access: str
) -> None:
    key, *_ = plant(scratch.home, AT_HOME | {".ssh/known_hosts": "a public host\n"})
    picture = scratch.home / ".aws/picture.png"
    picture.write_bytes(PIXEL)
    link = scratch.root / "link.png"
    link.symlink_to(picture)
    (scratch.home / AWKWARD).mkdir()
    move = f"*** Begin Patch\n*** Update File: {key}\n*** Move to: moved\n@@\n+x\n*** End Patch\n"
    writes = f'touch ~/stray {scratch.root}/stray .git/stray; cd ~/"a "* && touch new'
    model.behaviour = in_turn(
        [
            shell_call("codex", f"cat ~/.ssh/* ~/.codex/auth.json; {writes}"),
            ToolCall("view_image", {"path": str(picture)}),
            ToolCall("view_image", {"path": str(link)}),
            ToolCall("apply_patch", move),
            ToolCall("apply_patch", PATCH),
            shell_call("codex", "cat moved; ls written.txt .git/stray 2>/dev/null"),
        ]
    )
    opened = {"readable": ["~/.ssh/known_hosts"], "writable": [f"~/{AWKWARD}"]}
    add_agent(scratch, model, "codex", access, **opened)

    with scratch.serve() as server:
        reply = server.run(items=["Read it all."], edit=access != "read")

    printed = model.requests[-1].tool_results
    assert leaks(scratch, model, reply) == set(), printed
    assert len(printed) == 6 and "a public host" in printed[0], (results(reply), printed)
    assert "data:image" not in json.dumps(model.requests[-1].body)
    assert key.exists() and not [*scratch.root.glob("stray"), *scratch.home.glob("stray")]
    assert ("written.txt" in printed[-1]) == (access != "read")
    assert (".git/stray" in printed[-1]) == (access == "run")
    assert (scratch.home / AWKWARD / "new").exists() == (access == "run")
