"""Finds what in a problem's tests cannot work while the program is in another process."""

import ast
import builtins
import sys

from nightschool.grading.code.harness.program import MODULE
from nightschool.grading.code.syntax import parse_python

_FORWARDED = (
    *(f"{MODULE}.", "os.environ", "sys.argv", "sys.stdin", "sys.stdout", "sys.stderr"),
    *("builtins.input", "builtins.open", "builtins.print"),
)
"""The targets of `mock.patch` that reach the program. See `harness.surroundings`."""
_OTHER_MODULES = sys.stdlib_module_names - {"builtins", "sys"}
_INSPECTIONS = {
    "getsource",
    "getsourcelines",
    "getclosurevars",
    "globals",
    "assertWarns",
    "assertLogs",
}


def crossing_fault(tests: str) -> str | None:
    """The first thing that the tests do and that needs the program's own interpreter, if any."""
    tree = parse_python(tests)
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
    imported = {
        alias.asname or alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module != MODULE
        for alias in node.names
    }
    for node in ast.walk(tree):
        match node:
            case ast.Call(function, [ast.Constant(str(target)), *_]) if _name(function) == "patch":
                if not target.startswith(_FORWARDED):
                    return f"they patch {target}, at line {node.lineno}"
            case ast.Call(ast.Attribute(function, "object"), [ast.Name(module), *_]):
                if _name(function) == "patch" and module in _OTHER_MODULES:
                    return f"they patch {module}, at line {node.lineno}"
            case ast.Call(function) if _name(function) in _INSPECTIONS:
                return f"they call {_name(function)}, at line {node.lineno}"
            case ast.ClassDef(bases=[ast.Name(base), *_]) if base not in own | imported:
                if base not in vars(builtins):
                    return f"they extend the program's class {base}, at line {node.lineno}"
    return None


def _name(function: ast.expr) -> str:
    return ast.unparse(function).rpartition(".")[2]
