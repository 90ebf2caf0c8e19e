"""Turns one side's values into JSON, and the other side's JSON into values.

A scalar is itself. Anything else is a list that starts with a tag. Whatever has an identity gets a
number the first time that it crosses, and is afterwards sent as that number alone.
"""

from __future__ import annotations

import sys
from itertools import count
from operator import is_

from nightschool.grading.code.harness.proxies import Mirror, describe, is_proxy, mirror
from nightschool.grading.code.harness.values import (
    COPIED,
    NAMED,
    SHARED,
    build,
    class_named,
    contents,
    name_of,
    refill,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_CONSTANTS = (NotImplemented, Ellipsis, type(None))
_MOST_BITS = 2000
"""A longer integer is sent in hexadecimal, since Python refuses to read very long decimals."""


class Codec:
    """One side's record of all that has crossed.

    `ask` sends a request for a proxy. `check` sees each object of this side before it is lent or
    copied as an exception. The two sides number their objects with opposite values of `sign`.
    """

    def __init__(self, ask: Callable[..., Any], check: Callable[[Any], None], sign: int) -> None:
        self._ask, self._check, self._sign = ask, check, sign
        self._fresh = count(sign, sign)
        self._objects: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._last_contents: dict[int, list[Any]] = {}
        """What each shared container held when the two copies last agreed."""

    def is_lent(self, value: object) -> bool:
        """Whether this side gave the object to the other."""
        number = self._numbers.get(id(value), 0)
        return number * self._sign > 0 and number not in self._last_contents

    def changes(self) -> list[Any]:
        """The shared containers that have changed here, and those that nothing here uses."""
        changed, unused = [], []
        for number in list(self._last_contents):
            before, now = self._last_contents[number], contents(self._objects[number])
            if len(before) != len(now) or not all(map(is_, before, now)):
                self._last_contents[number] = now
                changed.append([number, self._encode_all(now)])
            del before, now
            # Otherwise every call would check the arguments of all the calls before it.
            if sys.getrefcount(self._objects[number]) == 2:  # `_objects`, and this argument.
                self._forget(number)
                unused.append(number)
        return [changed, unused]

    def apply(self, changed: list[Any], unused: list[int]) -> None:
        for number, items in changed:
            if number not in self._last_contents:
                raise ValueError(number)
            self._refill(number, items)
        for number in unused:
            self._forget(number)

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (str, float, bool):
            return value
        if kind is int and value.bit_length() < _MOST_BITS:
            return value
        if id(value) in self._numbers:
            return ["known", self._numbers[id(value)]]
        if any(value is constant for constant in _CONSTANTS):
            return ["constant", _CONSTANTS.index(value)]
        if (name := name_of(kind)) in COPIED:
            return ["copy", name, self._encode_all(COPIED[name](value))]
        if name in SHARED:
            number, empty = self._remember(value), self._encode_all(SHARED[name](value))
            items = self._last_contents[number] = contents(value)
            return ["shared", number, name, empty, self._encode_all(items)]
        self._check(value)
        if isinstance(value, type):
            return self._encode_class(value)
        if isinstance(value, BaseException):
            return self._encode_exception(value)
        if hasattr(kind, "__await__"):
            return ["awaitable", self._remember(value)]
        return ["object", self.encode(kind), self._remember(value)]

    def decode(self, data: Any) -> Any:
        """The value that `encode` described. Anything malformed raises."""
        if type(data) not in (list, dict):
            return data
        match data:
            case ["known", number]:
                return self._objects[number]
            case ["constant", place]:
                return _CONSTANTS[place]
            case ["copy", name, parts] if name in COPIED:
                return build(name, self._decode_all(parts))
            case ["shared", number, name, empty, items] if name in SHARED:
                container = self._receive(number, build(name, self._decode_all(empty)))
                self._refill(number, items)
                return container
            case ["named", name]:
                return class_named(name)
            case ["class", module, bases, number, description]:
                parents = self._decode_all(bases)
                own = _standard_exception(module, description[0])
                return self._receive(number, own or mirror(self._ask, parents, *description))
            case ["exception", kind, number, arguments, attributes]:
                error = self._receive(number, _exception(*self._decode_all([kind, arguments])))
                if not is_proxy(error):
                    cause, state = self.decode(attributes)
                    error.__cause__ = cause
                    vars(error).update(state)
                return error
            case ["awaitable", number]:
                return self._awaiting(self._receive(number, object()))
            case ["object", kind, number]:
                kind = self.decode(kind)
                if kind is object or type(kind) is Mirror:
                    return self._receive(number, object.__new__(kind))
        raise ValueError("not a value")

    def _encode_class(self, kind: type) -> list[Any]:
        if name_of(kind) in NAMED:
            return ["named", name_of(kind)]
        bases = self._encode_all(kind.__bases__)
        return ["class", str(kind.__module__), bases, self._remember(kind), describe(kind)]

    def _encode_exception(self, error: BaseException) -> list[Any]:
        kind, number = self.encode(type(error)), self._remember(error)
        arguments = _built_in_base(type(error)).__reduce__(error)[1]
        # The other side reads the attributes of any other class through its proxy.
        is_standard = _standard_exception(type(error).__module__, type(error).__name__)
        state = tuple(item for item in vars(error).items() if not item[0].startswith("_"))
        attributes = (error.__cause__, state if is_standard else ())
        return ["exception", kind, number, self.encode(arguments), self.encode(attributes)]

    async def _awaiting(self, awaitable: object) -> Any:
        return self._ask("await", awaitable)

    def _encode_all(self, values: Iterable[object]) -> list[Any]:
        return list(map(self.encode, values))

    def _decode_all(self, data: list[Any]) -> list[Any]:
        return list(map(self.decode, data))

    def _refill(self, number: int, items: list[Any]) -> None:
        self._last_contents[number] = []  # Containers are listed before those that they hold.
        refill(self._objects[number], self._decode_all(items))
        self._last_contents[number] = contents(self._objects[number])

    def _remember(self, value: object) -> int:
        number = self._numbers[id(value)] = next(self._fresh)
        self._objects[number] = value
        return number

    def _receive(self, number: int, value: Any) -> Any:
        if number * self._sign >= 0 or number in self._objects:
            raise ValueError(number)
        self._objects[number], self._numbers[id(value)] = value, number
        return value

    def _forget(self, number: int) -> None:
        del self._last_contents[number], self._numbers[id(self._objects.pop(number))]


def _standard_exception(module: str, name: str) -> type | None:
    """The standard library's exception class of this name, if this side has imported it."""
    if module.partition(".")[0] not in sys.stdlib_module_names:
        return None
    kind = getattr(sys.modules.get(module), name, None)
    return kind if isinstance(kind, type) and issubclass(kind, BaseException) else None


def _built_in_base(kind: type) -> Any:
    return next(
        base for base in kind.__mro__ if base is _standard_exception("builtins", base.__name__)
    )


def _exception(kind: Any, arguments: tuple[object, ...]) -> Any:
    """An instance built by Python's own constructor, since a library's may want other arguments."""
    if not issubclass(kind, BaseException):
        raise ValueError(kind)
    base = _built_in_base(kind)
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error
