"""The types that cross between the processes by value, and how each is taken apart."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Set
from itertools import chain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any


def _fields(names: str) -> Callable[[Any], Iterable[object]]:
    return lambda value: [getattr(value, name) for name in names.split()]


_CLOCK = "hour minute second microsecond tzinfo"

COPIED: dict[str, Callable[[Any], Iterable[object]]] = {
    "builtins.tuple": iter,
    "builtins.frozenset": iter,
    "builtins.int": lambda value: [hex(value), 16],
    "builtins.bytes": lambda value: [value.decode("latin-1"), "latin-1"],
    "builtins.complex": _fields("real imag"),
    "builtins.range": _fields("start stop step"),
    "builtins.slice": _fields("start stop step"),
    "array.array": lambda value: [value.typecode, tuple(value)],
    "datetime.date": _fields("year month day"),
    "datetime.time": _fields(_CLOCK),
    "datetime.datetime": _fields(f"year month day {_CLOCK}"),
    "datetime.timedelta": _fields("days seconds microseconds"),
    "datetime.timezone": lambda value: value.__getinitargs__(),
    "decimal.Decimal": lambda value: [str(value)],
    "fractions.Fraction": _fields("numerator denominator"),
    "pathlib.PosixPath": lambda value: [str(value)],
    "pathlib.PurePosixPath": lambda value: [str(value)],
    "re.Pattern": _fields("pattern flags"),
    "uuid.UUID": lambda value: [str(value)],
}
"""Types of which the other side builds a copy, each with the arguments that build it."""

SHARED: dict[str, Callable[[Any], Iterable[object]]] = {
    "builtins.list": _fields(""),
    "builtins.dict": _fields(""),
    "builtins.set": _fields(""),
    "builtins.bytearray": _fields(""),
    "collections.Counter": _fields(""),
    "collections.OrderedDict": _fields(""),
    "collections.defaultdict": _fields("default_factory"),
    "collections.deque": lambda value: [(), value.maxlen],
}
"""Containers whose copies are kept in step, each with the arguments that build an empty one."""

NAMED = {*COPIED, *SHARED, *(f"builtins.{name}" for name in ("bool", "float", "object", "str"))}
"""Classes that cross by name, since both sides have their own."""

_PLAIN: tuple[type, ...] = (str, int, float, complex, bytes, tuple, list, collections.deque)


def name_of(kind: type) -> str:
    """The class's name in the tables above. Python 3.13 defines paths in `pathlib._local`."""
    return f"{kind.__module__}.{kind.__qualname__}".replace("._local.", ".")


def class_named(name: str) -> Any:
    if name not in NAMED:
        raise ValueError(name)
    module, _, attribute = name.partition(".")
    return getattr(__import__(module), attribute)


def build(name: str, parts: list[Any]) -> Any:
    if name == "re.Pattern":
        return __import__("re").compile(*parts)
    if name in ("builtins.tuple", "builtins.frozenset"):
        return class_named(name)(parts)
    return class_named(name)(*parts)


def contents(container: Any) -> list[Any]:
    """A shared container's items. A mapping's keys and values alternate."""
    return list(
        chain.from_iterable(container.items()) if isinstance(container, dict) else container
    )


def refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def plain(value: Any) -> object:
    """The built-in value that an object extends, such as a named tuple's tuple, or None."""
    if isinstance(value, str):
        return "".join([value, ""])  # `str` would give an enum member's name.
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return set(value)
    return next((kind(value) for kind in _PLAIN if isinstance(value, kind)), None)
