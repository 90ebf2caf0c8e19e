"""Reading Python source without running it: what it imports, and what of it can affect a result."""

import ast
from collections.abc import Iterator

PACKAGE = "nightschool"

DottedName = tuple[str, ...]


def syntax(node: object) -> object:
    """A tree without docstrings, or the empty fields that differ between versions of Python."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {name: syntax(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    if isinstance(node, list):
        return [syntax(item) for item in node if not _is_docstring(item)]
    return node


def imports(tree: ast.Module, package: DottedName) -> Iterator[DottedName]:
    """The absolute name of all that a module of `package` imports, inside functions too.

    `from a.b import c` gives a.b.c, whether c is a module or a name within one.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            origin = (*start, *filter(None, (node.module or "").split(".")))
            yield from ((*origin, alias.name) for alias in node.names)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
