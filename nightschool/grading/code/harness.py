"""Runs a program and then its tests, inside the sandbox.

This file's source is sent to the sandbox, so it can import only the standard library. It is given a
random password, which it prints only after the last test has passed. A program therefore cannot
pass by exiting early or by printing "OK".
"""

import ast
import marshal
import os
import sys
from types import FunctionType

_TESTS = "<tests>"
_GUARD = "__distrusted__"


def main() -> None:
    with open(sys.stdin.fileno(), "rb", closefd=False) as job:
        password, stub, program, tests = marshal.load(job)
    nothing, writer = os.pipe()
    os.close(writer)
    os.dup2(nothing, sys.stdin.fileno())  # Otherwise the program could read the tests from stdin.
    try:
        _run(stub, program, tests)
    except BaseException as error:
        _end(_described(error))
    _end(password)


def _run(stub: str, program: str, tests: str) -> None:
    tree = ast.parse(tests, _TESTS)
    uncalled = _uncalled_tests(tree)
    guarded = compile(ast.fix_missing_locations(_GuardCalls().visit(tree)), _TESTS, "exec")
    if "random" in tests or "random" in program:
        import random

        random.seed(0)

    # Under this name, a demonstration below `if __name__ == "__main__":` does not run.
    module = sys.modules["solution"] = type(sys)("solution")
    names = vars(module)
    exec(compile(stub, "<question>", "exec"), names)
    exec(compile(program, "<program>", "exec"), names)

    if "unittest" in tests:
        import unittest

        # The real `main` would exit. The test cases are run below.
        vars(unittest)["main"] = lambda *_, **__: None
    names.update({"__name__": "__main__", _GUARD: _distrusted})
    exec(guarded, names)
    for name in uncalled:
        _call(names[name], name)


def _uncalled_tests(tree: ast.Module) -> list[str]:
    """The classes, and the functions named test…, that the tests leave to a test runner."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [name for name in functions if name.startswith("test") and name not in used] + classes


def _call(test: FunctionType | type, name: str) -> None:
    unittest = sys.modules.get("unittest")
    if not isinstance(test, type):
        test()
    elif unittest and issubclass(test, unittest.TestCase):
        # Unlike run(), debug() takes a skipped test for a failure.
        unittest.defaultTestLoader.loadTestsFromTestCase(test).debug()
    elif name.startswith("Test"):
        for method in dir(test):
            if method.startswith("test"):
                getattr(test(), method)()


class _GuardCalls(ast.NodeTransformer):
    """Wraps every call in the tests with `_distrusted`."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        return ast.copy_location(ast.Call(ast.Name(_GUARD, ast.Load()), [node], []), node)


def _distrusted(result: object) -> object:
    """Return a call's result, but fail the program if it holds an object that equals anything.

    Such an object, with an `__eq__` that is always true, would pass any assertion of equality.
    """
    waiting, seen = [result], set()
    while waiting:
        value = waiting.pop()
        if type(value) in (int, float, str, bool) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
        try:
            equals_anything = bool(value == object())
        except Exception:
            equals_anything = False
        if equals_anything:
            _end("the program returned an object that equals anything")
    return result


def _described(error: BaseException) -> str:
    place, step = "", error.__traceback__
    while step:
        if step.tb_frame.f_code.co_filename == _TESTS:
            place = f", at line {step.tb_lineno} of the tests"
        step = step.tb_next
    if isinstance(error, SystemExit):
        return "the program exited before the tests ended"
    message = " ".join(str(error).split())[:100]
    return f"{type(error).__name__}: {message}".removesuffix(": ") + place


def _end(last_line: str) -> None:
    """Write the line and exit at once, so that no thread or exit handler can write after it."""
    os.write(2, f"\n{last_line}".encode(errors="replace"))
    os._exit(0)


if __name__ == "__main__":
    main()
