"""Runs the code on stdin like a notebook cell, printing its last value. It runs in the sandbox."""

import ast
import sys
import textwrap
import traceback

FILE = "<code>"


def main() -> None:
    names = {"__name__": "__main__"}
    try:
        tree = ast.parse(textwrap.dedent(sys.stdin.read()).strip(), FILE)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, FILE, "exec"), names)
        if last:
            exec(compile(ast.Interactive([last]), FILE, "single"), names)
    except SyntaxError as error:
        sys.exit(f"{type(error).__name__} on line {error.lineno}: {error.msg}")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" on line {frame.lineno}" for frame in frames if frame.filename == FILE]
        sys.exit(f"{type(error).__name__}{''.join(lines[-1:])}: {error}")
