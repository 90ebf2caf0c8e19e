"""The tests' process: it runs the tests, and exits with `PASSED` only after the last has passed."""

from __future__ import annotations

import builtins
import functools
import marshal
import os
import sys
from types import AsyncGeneratorType, CoroutineType, GeneratorType

from nightschool.grading.code.harness.guards import WITHHELD, GuardedLink, described
from nightschool.grading.code.harness.program import MODULE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

PASSED = 77
"""No error, and no signal that the program might send, gives this exit status."""

SHARE = "__share__"
"""The decorator with which a class of the tests' is made known to the program."""


def run_tests(reader: BinaryIO, writer: BinaryIO) -> None:
    stub, program, plan = marshal.load(sys.stdin.buffer)
    link = GuardedLink(reader, writer, plan["checked_lines"], "StopIteration" in plan["words"])
    _import_only_the_standard_library()
    try:
        _run(link, link.ask("load", stub, program), plan)
    except BaseException as error:
        note = f"; {WITHHELD.format(link.withheld)}" if link.withheld else ""
        link.fail(described(error) + note)
    os._exit(PASSED)


def _run(link: GuardedLink, module: Any, plan: dict[str, Any]) -> None:
    sys.modules[MODULE] = module
    names = vars(sys.modules["__main__"])
    names.clear()
    names.update(__name__="__main__", __builtins__=_Names(module, plan["redefinable"]))
    names[SHARE] = functools.partial(_share, link, module)
    if "random" in plan["words"]:
        _seed_both_sides(link)
    if "unittest" in plan["words"]:
        import unittest

        # The real `main` would exit. The test cases are run below.
        vars(unittest)["main"] = lambda *_, **__: None
    exec(plan["preamble"], names)
    exec(plan["tests"], names)
    for name in plan["uncalled"]:
        if name in names:
            _call(names[name], name)


def _share(link: GuardedLink, module: object, kind: type) -> type:
    link.shared_classes.add(kind)
    setattr(module, kind.__name__, kind)
    return kind


class _Names(dict[str, object]):
    """The tests' built-in names. A name that is not among them is looked up in the program."""

    def __init__(self, module: Any, redefinable: list[str]) -> None:
        super().__init__(vars(builtins))
        self._module, self._redefinable = module, redefinable
        # These are read from `builtins` at each use, since tests patch them there.
        for name in (*redefinable, "input", "open", "print"):
            self.pop(name, None)

    def __missing__(self, name: str) -> Any:
        if hasattr(builtins, name) and name not in self._redefinable:
            return getattr(builtins, name)
        value = getattr(self._module, name, getattr(builtins, name, self))
        if value is self:
            raise KeyError(name)
        if callable(value):  # A variable is read anew each time, since the program may rebind it.
            self[name] = value
        return value


def _call(test: Any, name: str) -> None:
    unittest = sys.modules.get("unittest")
    if not isinstance(test, type):
        _finish(test())
    elif unittest and issubclass(test, unittest.TestCase):
        suite = unittest.defaultTestLoader.loadTestsFromTestCase(test)
        for case in suite:
            if not hasattr(case, "asyncSetUp"):  # A case that has it runs its own coroutines.
                method = case.id().rpartition(".")[2]
                setattr(case, method, _finishing(getattr(case, method)))
        suite.debug()  # Unlike run(), debug() takes a skipped test for a failure.
    elif name.startswith("Test"):
        for method in dir(test):
            if method.startswith("test"):
                _finish(getattr(test(), method)())


def _finishing(test: Callable[[], object]) -> Callable[[], None]:
    return functools.wraps(test)(lambda: _finish(test()))


def _finish(result: object) -> None:
    """Run the body of a test that is a coroutine or a generator, which a call alone does not."""
    if type(result) is GeneratorType:
        list(result)
    elif type(result) in (CoroutineType, AsyncGeneratorType):
        import asyncio

        asyncio.run(_drain(result))


async def _drain(result: Any) -> None:
    if type(result) is CoroutineType:
        await result
    else:
        async for _ in result:
            pass


def _seed_both_sides(link: GuardedLink) -> None:
    import random

    own_seed = random.seed

    def seed(a: Any = None) -> None:
        own_seed(a)
        link.ask("seed", a)

    own_seed(0)
    vars(random)["seed"] = seed


def _import_only_the_standard_library() -> None:
    """Tests often put their folder on the path, and the program can write modules there."""
    library, find_files = tuple(sys.path), sys.path_hooks[-1]

    def hook(folder: str) -> Any:
        if not os.path.normpath(folder).startswith(library):
            raise ImportError(folder)
        return find_files(folder)

    sys.path_hooks[:] = [hook]
