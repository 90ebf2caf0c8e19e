"""The tests' end of the link, which keeps the program from deciding its own verdict.

Two rules do that. The program never sees the value that its result is compared with, so it has to
commit to an answer first. And it can touch only the objects that the tests hand it.
"""

from __future__ import annotations

import operator
import os
from types import CodeType, FrameType, ModuleType, TracebackType

from nightschool.grading.code.harness.link import EXITED, Link
from nightschool.grading.code.harness.proxies import (
    COMPARISONS,
    MAGNITUDES,
    OPERATORS,
    SPECIAL_METHODS,
    Mirror,
    is_proxy,
)
from nightschool.grading.code.harness.surroundings import Surroundings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any, BinaryIO, NoReturn

TESTS = "<tests>"
"""The tests' file name in tracebacks."""
WITHHELD = "the program's {} was not shown a plain value"

_COMPARING_METHODS = {
    *("startswith", "endswith"),
    *("issubset", "issuperset", "isdisjoint", "difference", "symmetric_difference"),
}
"""Methods of strings and sets to which a test gives what it expects."""
_SUMS = {"__add__", "__radd__", "__iadd__", "__sub__", "__rsub__", "__isub__"}
_PUBLIC_DUNDERS = {"__name__", "__qualname__", "__module__", "__doc__"}
_HARMLESS_METHODS = SPECIAL_METHODS - {"__get__"} | {"__repr__", "__str__", "__format__", "__dir__"}


class GuardedLink(Link):
    """`checked_lines` are the lines of the tests' `with` blocks that hold an assertion."""

    def __init__(
        self, reader: BinaryIO, writer: BinaryIO, checked_lines: Collection[int], expects_stop: bool
    ) -> None:
        super().__init__(reader, writer, sign=1)
        self.shared_classes: set[type] = set()
        """The tests' classes that the program may use as its own."""
        self._named_classes: set[type] = set()
        """The program's classes that the tests have read by a capitalised name. The tests are about
        these, so `6 in vector` or `vector * 2` is a question to the program, and not a check."""
        self._differences: set[int] = set()
        """The ids of proxies that came of adding or subtracting a plain value."""
        self._committed: dict[int, object] = {}
        """By its proxy's id, each plain value that cannot change. None says that there is none."""
        self._checked_lines, self._expects_stop = checked_lines, expects_stop
        self._surroundings = Surroundings()
        self.withheld = ""
        """The last operator that was not passed on, which may be why a right program fails."""

    def ask(self, operation: str, *arguments: Any) -> Any:
        match operation, arguments:
            case "special", (target, name, other) if name in OPERATORS:
                return self._operate(target, name, other)
            case "special", (target, name, *_) if name in MAGNITUDES:
                if id(target) in self._differences:  # As in `abs(f() - 6) < 0.1`.
                    self.fail("the tests subtract from an object that is not a number")
            case "special", (target, "__contains__", item) if not self._is_named(target):
                value = self._plain(target)
                return item in (iter(target) if value is None else value)
            case "special", (target, "__exit__" | "__aexit__" as name, kind, error, traceback):
                return self._leave(target, name, kind, error, traceback)
            case "getattr", (target, name) if name in _COMPARING_METHODS:
                if not (self._is_named(target) or type(target) is Mirror):
                    return self._comparing_method(target, name)
        result = self._forward(operation, *arguments)
        if operation == "getattr" and type(result) is Mirror and arguments[1][:1].isupper():
            self._named_classes.add(result)
        return result

    def serve(self, operation: str, *arguments: Any) -> object:
        target = arguments[0]
        if not self.codec.is_lent(target):
            self.fail("the program used an object that the tests did not give it")
        if operation in ("getattr", "setattr", "delattr", "special", "copy"):
            name = arguments[1]
            if type(name) is not str or not self._may(operation, target, name):
                raise AttributeError(f"the tests do not offer {name!r}")
        return super().serve(operation, *arguments)

    def check(self, value: object) -> None:
        if isinstance(value, AssertionError):  # The program could swallow it.
            self.fail(described(value))
        if isinstance(value, ModuleType | FrameType | CodeType | TracebackType):
            self.fail(f"the tests' {type(value).__name__} cannot cross to the program")

    def fail(self, reason: str) -> NoReturn:
        os.write(2, f"\n{reason}".encode(errors="replace"))
        os._exit(1)

    def _forward(self, operation: str, *arguments: Any) -> Any:
        if change := self._surroundings.change():
            super().ask("surround", *change)
        try:
            return super().ask(operation, *arguments)
        except (StopIteration, StopAsyncIteration):
            # Raised by a function, it would end `all(map(function, cases))` with a pass.
            if self._expects_stop or operation == "await" or _is_next(operation, arguments):
                raise
            raise RuntimeError("the program raised StopIteration") from None

    def _is_named(self, proxy: object) -> bool:
        return not self._named_classes.isdisjoint(type(proxy).__mro__)

    def _plain(self, proxy: object) -> Any:
        """The object's plain value. It is asked for once, so that `1 < f() < 2` sees one number."""
        if id(proxy) in self._committed:
            return self._committed[id(proxy)]
        if is_proxy(value := self._forward("plain", proxy)):
            self.fail("the program sent something that is not a value")
        if not hasattr(value, "clear"):
            self._committed[id(proxy)] = value
        return value

    def _operate(self, target: object, name: str, other: object) -> Any:
        if is_proxy(other):
            if name == "__eq__" and self._equals_anything(target):
                self.fail("the program returned an object that equals anything")
            return self._forward("special", target, name, other)
        if (value := self._plain(target)) is not None:
            return _apply(name, value, other)
        if name not in COMPARISONS and self._is_named(target):
            # `vector * 2` is a vector. Were it a number, `result / expected` could always be 1.
            result = self._forward("special", target, name, other)
            if type(result) is type(target) and self._plain(result) is None:
                if name in _SUMS or id(target) in self._differences:
                    self._differences.add(id(result))
                return result
        self.withheld = name
        return NotImplemented

    def _equals_anything(self, target: object) -> bool:
        try:
            return self._forward("special", target, "__eq__", object()) is True
        except Exception:
            return False

    def _comparing_method(self, target: object, name: str) -> Any:
        if (value := self._plain(target)) is not None:
            return getattr(value, name)
        method = self._forward("getattr", target, name)
        refusal = f"the tests call {name} on an object that is neither a string nor a set"
        return lambda other: method(other) if is_proxy(other) else self.fail(refusal)

    def _leave(
        self, manager: object, name: str, kind: object, error: object, where: TracebackType | None
    ) -> Any:
        """Leave a `with` block. One that holds an assertion may not be cut short in silence."""
        result = self._forward("special", manager, name, kind, error, None)
        if where is None or where.tb_lineno not in self._checked_lines:
            return result
        return _without_result(result) if name == "__aexit__" else False

    def _may(self, operation: str, target: object, name: str) -> bool:
        """Whether the program may do this to an object of the tests'."""
        if operation == "special":
            return name in _HARMLESS_METHODS
        if operation == "copy":
            return name in ("copy", "deepcopy")
        kind = type(target)
        holds_data = kind in self.shared_classes or issubclass(kind, tuple)
        is_private = name.startswith("__" if holds_data else "_")
        is_mocks_record = hasattr(kind, "assert_called") and hasattr(kind, name)
        if is_private or is_mocks_record:
            return operation == "getattr" and name in _PUBLIC_DUNDERS
        is_method = isinstance(target, type) or callable(getattr(kind, name, None))
        return operation == "getattr" or not is_method


def described(error: BaseException) -> str:
    """An error in one line, with the line of the tests at which it arose."""
    place, step = "", error.__traceback__
    while step:
        if step.tb_frame.f_code.co_filename == TESTS:
            place = f", at line {step.tb_lineno} of the tests"
        step = step.tb_next
    if isinstance(error, SystemExit):
        return EXITED
    message = " ".join(str(error).split())[:100]
    return f"{type(error).__name__}: {message}".removesuffix(": ") + place


def _apply(name: str, value: object, other: object) -> object:
    """What the special method of this name gives on a plain value."""
    if name in ("__divmod__", "__rdivmod__"):
        return getattr(value, name)(other)
    if name.startswith("__i"):  # The value is a copy, so Python should use the plain operator.
        return NotImplemented
    if hasattr(operator, name):
        return getattr(operator, name)(value, other)
    return getattr(operator, name.replace("__r", "__", 1))(other, value)


def _is_next(operation: str, arguments: tuple[Any, ...]) -> bool:
    return operation == "special" and arguments[1] == "__next__"


async def _without_result(awaitable: Any) -> None:
    await awaitable
