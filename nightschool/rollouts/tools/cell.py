"""Runs code like a notebook cell, printing its last value. It runs in the sandbox."""

import ast
import sys
import textwrap
import traceback

FILE = "<code>"


def run(code: str, names: dict[str, object]) -> str | None:
    """Run the code among `names`, and return its error if it raises one."""
    try:
        tree = ast.parse(textwrap.dedent(code).strip(), FILE)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, FILE, "exec"), names)
        if last:
            exec(compile(ast.Interactive([last]), FILE, "single"), names)
    except SyntaxError as error:
        return f"{type(error).__name__} on line {error.lineno}: {error.msg}"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" on line {frame.lineno}" for frame in frames if frame.filename == FILE]
        return f"{type(error).__name__}{''.join(lines[-1:])}: {error}"
    return None


def main() -> None:
    """Run the one cell on stdin."""
    sys.exit(run(sys.stdin.read(), {"__name__": "__main__"}))


def handle(code: str, names: dict[str, object] = {"__name__": "__main__"}) -> None:  # noqa: B006
    """Run one cell of a session. The default holds the variables that the cells share."""
    if error := run(code, names):
        print(error)
