"""Parses and compiles users' Python without running it. Several threads may call this at once."""

import ast
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType

_COMPILER = threading.Lock()
"""Threads share the warning filters, and in early releases of Python 3.11 the parser's depth."""


def parse_python(source: str) -> ast.Module:
    """Parse the source, or raise ValueError."""
    with _compiling():
        return ast.parse(source)


def compile_statements(statements: list[ast.stmt], name: str, flags: int) -> CodeType:
    """Compile the statements with their assertions kept, or raise ValueError."""
    module = ast.fix_missing_locations(ast.Module(statements, []))
    with _compiling():
        code: CodeType = compile(module, name, "exec", flags, dont_inherit=True, optimize=0)
    return code


@contextmanager
def _compiling() -> Iterator[None]:
    try:
        with _COMPILER, warnings.catch_warnings(action="ignore"):
            yield
    except SyntaxError as error:
        raise ValueError(f"not Python ({error.msg}, line {error.lineno})") from None
    except (RecursionError, MemoryError):
        raise ValueError("nested too deeply") from None
