"""With no set-up, tests in a workspace run its code through the project's real installs."""

import json
import subprocess
from pathlib import Path

import pytest

from support.scratch import Scratch, contents, results

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "depot"
version = "1"
scripts = { depot = "depot:main" }

[tool.setuptools]
packages = ["depot"]
package-dir = { %s }
"""
DEPOT = 'def main():\n    print("original")\n'


def run(scratch: Scratch, *command: str | Path) -> str:
    done = subprocess.run(
        command,
        cwd=scratch.project,
        env=scratch.base_env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def assert_verify_sees_the_workspace(scratch: Scratch, source: str, commands: list[str]) -> None:
    """Each command prints the word that `source` holds, which each item replaces with its own.

    The items share a slot, so the second gets a used workspace. Their edits are held, so the
    project never has either word.
    """
    scratch.git("add", ".")
    scratch.git("commit", "--quiet", "--message=Add the code")
    script = f'sed -i "s/original/$(grep -o "parcel-[0-9]")/" {source} && echo done'
    scratch.configure("agents.script", command=["sh", "-c", script])
    scratch.configure("limits", attempts=1, max_parallel=1)
    checks = [f'seen=$({c}); echo "$seen"; test "$seen" = {{{{item}}}}' for c in commands]
    verify = "; ".join(["set -ex", *checks])
    before = contents(scratch.project)

    with scratch.serve() as server:
        reply = server.run(items=["parcel-1", "parcel-2"], edit=True, hold=True, verify=verify)

    assert (reply["completed"], reply["warnings"]) == (2, []), reply
    assert [(r["edits"], r["changed_files"]) for r in results(reply)] == [("held", [source])] * 2
    assert contents(scratch.project) == before


@pytest.mark.parametrize(
    ("package_dir", "source", "has_finder"),
    [('"" = "src"', "src/depot/__init__.py", False), ('depot = "lib"', "lib/__init__.py", True)],
    ids=["pth", "finder"],
)
def test_an_editable_install_points_at_the_workspace(
    scratch: Scratch, tools: Path, package_dir: str, source: str, has_finder: bool
) -> None:
    # In neither layout can Python find the package from the working directory.
    scratch.write(
        {
            ".gitignore": ".venv/\n*.egg-info/\n__pycache__/\n",
            "pyproject.toml": PYPROJECT % package_dir,
            source: DEPOT,
        }
    )
    venv = scratch.project / ".venv"
    run(scratch, "python3", "-m", "venv", venv)
    offline = ["--no-index", f"--find-links={tools / 'wheels'}"]
    run(scratch, venv / "bin/pip", "install", *offline, "--editable=.")
    assert any(venv.glob("lib/*/site-packages/__editable__*finder.py")) == has_finder
    # This also leaves compiled files that name the original.
    assert run(scratch, venv / "bin/depot") == "original\n"

    python = "python -c 'import depot; depot.main()'"
    commands = [
        python,
        "depot",
        f"{venv}/bin/depot",
        f". .venv/bin/activate && {python}",
        # What is installed there must stay there.
        "depot && pip install --quiet " + " ".join(offline) + " setuptools",
    ]
    assert_verify_sees_the_workspace(scratch, source, commands)


def test_an_npm_workspace_points_at_the_workspace(scratch: Scratch) -> None:
    manifests = {
        ".": {
            "private": True,
            "workspaces": ["packages/*"],
            "scripts": {"test": "npm test --workspace=shop", "depot": "depot"},
        },
        "packages/depot": {"name": "depot", "version": "1.0.0", "bin": {"depot": "cli.js"}},
        "packages/shop": {
            "name": "shop",
            "version": "1.0.0",
            "dependencies": {"depot": "1.0.0", "say": "file:../../say-1.0.0.tgz"},
            "scripts": {"test": "node test.js"},
        },
        "vendor": {"name": "say", "version": "1.0.0"},
    }
    scratch.write({f"{path}/package.json": json.dumps(m) for path, m in manifests.items()})
    source = "packages/depot/index.js"
    scratch.write(
        {
            ".gitignore": "node_modules/\n",
            "vendor/index.js": "module.exports = console.log;\n",
            source: 'module.exports = "original";\n',
            "packages/depot/cli.js": '#!/usr/bin/env node\nconsole.log(require("./index.js"));\n',
            "packages/shop/test.js": 'require("say")(require("depot"));\n',
        }
    )
    run(scratch, "npm", "pack", "--offline", "./vendor")
    run(scratch, "npm", "install", "--offline", "--no-audit", "--no-fund")
    modules = scratch.project / "node_modules"
    assert [(modules / name).is_symlink() for name in ("depot", "say")] == [True, False]
    assert run(scratch, "npm", "test", "--silent") == "original\n"

    commands = [
        "npm test --silent",
        # What is written there must stay there.
        "echo >>node_modules/say/index.js && npm run --silent depot",
    ]
    assert_verify_sees_the_workspace(scratch, source, commands)
