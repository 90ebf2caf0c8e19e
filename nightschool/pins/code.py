"""Nightschool's own code, which is pinned by its syntax only where the workspace is its checkout.

There it is the user's to edit, and an edit reruns the stages that import it, as DVC's users expect.
"""

import ast
from collections.abc import Collection
from pathlib import Path

import nightschool
from nightschool.core.hashing import digest, read_memo, write_memo
from nightschool.core.syntax import PACKAGE, imports, syntax
from nightschool.core.workspace import Workspace

UNPINNED = (
    "nightschool.config",
    "nightschool.core.console",
    "nightschool.core.host",
    "nightschool.core.stages",
    "nightschool.core.versions",
)
"""Settings and versions are pinned by value. The machine and what is printed shape no result."""

PINNED = ("nightschool.config.stages.merge_grid",)
"""Modules within those that compute a result from the settings."""

TABLES = (
    "nightschool.grading.graders",
    "nightschool.rollouts.environments.choose",
    "nightschool.rollouts.judge_model",
    "nightschool.rollouts.tools.toolbox",
)
"""These import every grader, tool or environment, and run only those that the settings name."""

_RESOURCES = {".css", ".html", ".j2", ".jinja", ".js"}


def is_checkout(workspace: Workspace) -> bool:
    """Whether the running package is this workspace's source, and not a copy installed in it."""
    return Path(nightschool.__file__).parents[1].samefile(workspace.origin or workspace.root)


class Checkout:
    """The source files of a checkout. Each is parsed once, and again only when it has changed."""

    def __init__(self, workspace: Workspace) -> None:
        self._root = workspace.origin or workspace.root
        self._memo = workspace.state / "modules.json"
        self._modules: dict[str, tuple[str, list[str]] | None] = {}
        self._parsed: dict[str, tuple[str, list[str]]] = {}
        self._parsed_before = read_memo(self._memo)

    def reachable(self, start: str, unused: Collection[str] = ()) -> dict[str, str]:
        """The hash of each module that `start` can import, bar the `unused` graders and tools."""
        hashes: dict[str, str] = {}
        waiting = [start]
        while waiting:
            name = waiting.pop()
            if name not in hashes and (name.startswith(PINNED) or not name.startswith(UNPINNED)):
                if module := self._module(name):
                    hashes[name], imported = module
                    skipped = tuple(f"{each}." for each in unused if name in TABLES)
                    waiting += [each for each in imported if not each.startswith(skipped)]
                elif "." in name:  # A name within a module.
                    waiting.append(name.rpartition(".")[0])
        return dict(sorted(hashes.items()))

    def remember(self) -> None:
        """Spare the next command the parsing, which would be half of its time."""
        if self._parsed.keys() != self._parsed_before.keys():
            write_memo(self._memo, self._parsed)

    def _module(self, name: str) -> tuple[str, list[str]] | None:
        """A module's hash and what it imports of ours, or None if no module has this name."""
        if name not in self._modules:
            parts = name.split(".")
            # The stages are installed within the package, and kept beside it in a checkout.
            path = self._root.joinpath(*parts[parts[1:2] == ["stages"] :]).with_suffix(".py")
            self._modules[name] = self._parse(path, parts[:-1]) if path.is_file() else None
        return self._modules[name]

    def _parse(self, path: Path, package: list[str]) -> tuple[str, list[str]]:
        source = path.read_text(encoding="utf-8")
        # A template beside the module, which it mentions by name, is as much its code.
        resources = {
            file.name: file.read_text(encoding="utf-8")
            for file in path.parent.iterdir()
            if file.suffix in _RESOURCES and f'"{file.name}"' in source
        }
        key = digest(package, source, resources)
        if not (parsed := self._parsed_before.get(key)):
            tree = ast.parse(source, path)
            ours = [".".join(each) for each in imports(tree, (*package,)) if each[0] == PACKAGE]
            parsed = digest(syntax(tree), resources)[:16], ours
        self._parsed[key] = parsed
        return self._parsed[key]
