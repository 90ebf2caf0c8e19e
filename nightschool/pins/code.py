"""The code that a stage runs, found by reading imports and never by importing."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from nightschool.core.hashing import digest
from nightschool.core.plugins import PACKAGE, syntax

UNPINNED = ("nightschool.config", "nightschool.core.host", "nightschool.core.console")
"""Settings are pinned by their values. The machine and what is printed shape no result."""

_RESOURCES = {".css", ".html", ".j2", ".jinja", ".js"}


@dataclass(frozen=True)
class Module:
    hash: str
    imports: frozenset[str]
    """Whatever it imports anywhere, inside functions too, as absolute names."""
    parameters: tuple[str, ...]
    """Those of its function `run`, if it has one."""


@dataclass(frozen=True)
class Code:
    modules: dict[str, str]
    """The hash of each of our modules that can be reached."""
    libraries: frozenset[str]
    """The top-level names of everything else that they import."""


def reachable_code(*starts: str) -> Code:
    modules: dict[str, str] = {}
    libraries = set()
    waiting = list(starts)
    while waiting:
        name = waiting.pop()
        if name.partition(".")[0] != PACKAGE:
            libraries.add(name.partition(".")[0])
        elif name not in modules and not name.startswith(UNPINNED) and (module := read(name)):
            modules[name] = module.hash
            waiting += module.imports
    return Code(dict(sorted(modules.items())), frozenset(libraries))


@cache
def read(name: str) -> Module | None:
    """None if `name` is a package, or something within a module."""
    path = _path(name)
    if not path.is_file():
        return None
    tree = ast.parse(path.read_bytes(), path)
    nodes = list(ast.walk(tree))
    # A template beside the module, which it mentions by name, is as much its code.
    mentioned = {node.value for node in nodes if isinstance(node, ast.Constant)}
    resources = {
        file.name: file.read_text(encoding="utf-8")
        for file in path.parent.iterdir()
        if file.suffix in _RESOURCES and file.name in mentioned
    }
    runs = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "run"]
    return Module(
        hash=digest(syntax(tree), resources)[:16],
        imports=frozenset(_imports(nodes, name.rpartition(".")[0])),
        parameters=tuple(argument.arg for run in runs for argument in run.args.args),
    )


def _imports(nodes: list[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _path(name: str) -> Path:
    _, *parts = name.split(".")
    if len(parts) > 1 and parts[0] == "stages":  # Kept beside the library in a checkout.
        return _folder(f"{PACKAGE}.stages").joinpath(*parts[1:]).with_suffix(".py")
    return _folder(PACKAGE).joinpath(*parts or ["__init__"]).with_suffix(".py")


@cache
def _folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None
    assert spec.origin is not None
    return Path(spec.origin).parent
