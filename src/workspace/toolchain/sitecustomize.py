"""Makes Python import a workspace's code wherever an install points at the original project.

The links `original` and `workspace` beside this file name the two.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

HERE = os.path.dirname(__file__)
ORIGINAL = os.readlink(os.path.join(HERE, "original"))
WORKSPACE = os.readlink(os.path.join(HERE, "workspace"))
# Either may lie inside the project, and neither is its code.
SPARED = [os.path.dirname(HERE), os.path.realpath(sys.prefix), os.path.realpath(sys.base_prefix)]


def is_below(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def moved(path: str) -> str:
    real = os.path.realpath(path) if os.path.isabs(path) else ""
    if not is_below(real, ORIGINAL) or any(
        is_below(real, folder) and is_below(folder, ORIGINAL) for folder in SPARED
    ):
        return path
    return WORKSPACE + real[len(ORIGINAL) :]


class Redirect:
    """Stands in for the finder of an editable install, which maps names to files by itself."""

    def __init__(self, finder: object) -> None:
        self.finder = finder

    def __getattr__(self, name: str) -> object:
        return getattr(self.finder, name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = self.finder.find_spec(name, path, target)
        if spec is None:
            return None
        folders = spec.submodule_search_locations
        folders = folders and [moved(folder) for folder in folders]
        if not spec.origin or moved(spec.origin) == spec.origin:
            spec.submodule_search_locations = folders
            return spec
        if not os.path.exists(moved(spec.origin)):
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, moved(spec.origin), submodule_search_locations=folders)


def redirect() -> None:
    sys.path[:] = [moved(entry) for entry in sys.path]
    for at, finder in enumerate(sys.meta_path):
        module = getattr(finder, "__module__", "")
        if "editable" in module and hasattr(finder, "find_spec"):
            sys.meta_path[at] = Redirect(finder)
            # Setuptools serves namespace packages from these tables, by another way.
            tables = vars(sys.modules[module]) if module in sys.modules else {}
            for name, path in tables.get("MAPPING", {}).items():
                tables["MAPPING"][name] = moved(path)
            for paths in tables.get("NAMESPACES", {}).values():
                paths[:] = [moved(path) for path in paths]


def run_shadowed() -> None:
    """Runs the `sitecustomize` that this one hides, if there is one."""
    from importlib.machinery import PathFinder

    later = sys.path[sys.path.index(HERE) + 1 :] if HERE in sys.path else []
    spec = PathFinder.find_spec(__name__, later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


redirect()
if __name__ == "sitecustomize":
    run_shadowed()
