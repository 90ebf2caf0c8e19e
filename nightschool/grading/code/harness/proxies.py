"""Proxies, which stand for the objects that stay in the other process.

Each class over there is mirrored by a class here with the same name, bases and special methods, so
that `isinstance`, `except`, `callable` and `iter` work on proxies as on the objects themselves.
"""

from __future__ import annotations

from types import FunctionType, GeneratorType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Ask = Callable[..., Any]


def _special(names: str, prefixes: Iterable[str] = ("",)) -> frozenset[str]:
    return frozenset(f"__{prefix}{name}__" for name in names.split() for prefix in prefixes)


_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"

_ORDERING = _special("lt le gt ge")

COMPARISONS = _ORDERING | _special("eq ne")
OPERATORS = COMPARISONS | _special(_ARITHMETIC, ("", "r", "i"))
MAGNITUDES = _special("abs round trunc floor ceil bool int float complex index")
SPECIAL_METHODS = (
    OPERATORS
    | MAGNITUDES
    | _special("neg pos invert hash bytes")
    | _special("len contains getitem setitem delitem iter reversed next fspath get")
    | _special("call enter exit aenter aexit aiter anext")
)

LOOKALIKES = {
    kind.__name__: kind
    for kind in (str, int, float, bytes, tuple, list, dict, set, GeneratorType, FunctionType)
}
"""A proxy for an instance of one of these passes `isinstance` for it."""

_ON_EVERY_OBJECT = _special("repr str format dir")
_LOCAL = (
    SPECIAL_METHODS
    | _special("traceback context suppress_context notes copy deepcopy")
    | {"with_traceback"}
)


class Mirror(type):
    """The class of every mirrored class."""

    _ask_: Ask

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Mirror:
        if "_ask_" not in namespace:
            raise TypeError(f"{name} extends a class that lives in another process")
        return super().__new__(cls, name, bases, namespace)

    def __call__(cls, /, *arguments: object, **keywords: object) -> Any:
        return cls._ask_("call", cls, arguments, tuple(keywords.items()))

    def __getattr__(cls, name: str) -> Any:
        return cls._ask_("getattr", cls, name)

    def __setattr__(cls, name: str, value: object) -> None:
        if name in _ORDERING:  # Programs give the tests' `ListNode` one, to keep nodes in a heap.
            super().__setattr__(name, value)
        else:
            cls._ask_("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls._ask_("delattr", cls, name)

    # An enum's class is a collection of its members.
    def __iter__(cls) -> Any:
        return cls._ask_("special", cls, "__iter__")

    def __getitem__(cls, key: object) -> Any:
        return cls._ask_("special", cls, "__getitem__", key)

    def __len__(cls) -> Any:
        return cls._ask_("special", cls, "__len__")

    def __bool__(cls) -> bool:
        return True


def is_proxy(value: object) -> bool:
    return type(type(value)) is Mirror


def describe(kind: type) -> list[Any]:
    """What `mirror` needs to know of a class, apart from its bases."""
    defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
    lookalike = next((name for name, like in LOOKALIKES.items() if issubclass(kind, like)), None)
    doc = kind.__doc__ if type(kind.__doc__) is str else None
    return [kind.__name__, doc, sorted(SPECIAL_METHODS & defined), lookalike]


def mirror(
    ask: Ask, bases: list[type], name: str, doc: str, methods: list[str], lookalike: str | None
) -> Mirror:
    """A class whose instances pass whatever is done to them on to `ask`."""

    def read(self: object, name: str) -> Any:
        if name == "__class__":
            return LOOKALIKES.get(lookalike or "", type(self))
        return object.__getattribute__(self, name) if name in _LOCAL else ask("getattr", self, name)

    def write(self: object, name: str, value: object) -> None:
        if name in _LOCAL:
            object.__setattr__(self, name, value)
        else:
            ask("setattr", self, name, value)

    def forwarding(method: str) -> Callable[..., Any]:
        if method == "__call__":
            return lambda self, /, *given, **named: ask("call", self, given, tuple(named.items()))
        return lambda self, *arguments: ask("special", self, method, *arguments)

    namespace: dict[str, Any] = {
        **{each: forwarding(each) for each in SPECIAL_METHODS & {*methods} | _ON_EVERY_OBJECT},
        "_ask_": staticmethod(ask),
        "__doc__": doc,
        "__getattribute__": read,
        "__setattr__": write,
        "__delattr__": lambda self, name: ask("delattr", self, name),
        "__copy__": lambda self: ask("copy", self, "copy"),
        "__deepcopy__": lambda self, _: ask("copy", self, "deepcopy"),
    }
    inherited = [base for base in bases if type(base) is Mirror or issubclass(base, BaseException)]
    return Mirror(name, tuple(inherited), namespace)
