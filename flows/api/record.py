"""A JSON object whose keys are also typed attributes."""

from collections.abc import Mapping
from functools import partial
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints


class Record(dict[str, Any]):
    """The object that a command prints as JSON. A subclass annotates the keys that it knows.

    It stays a dictionary so that `json.dumps` and pandas take it, and so that keys which no
    annotation can foresee, such as a grader's own figures, are kept.
    """

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            setattr(cls, name, property(partial(_attribute, name=name)))

    def __init__(self, fields: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        hints = get_type_hints(type(self))
        given = {**(fields or {}), **more}
        super().__init__({key: _typed(value, hints.get(key)) for key, value in given.items()})


def _attribute(record: Record, name: str) -> Any:
    """The value. An absent one is None or an empty mapping, if its annotation allows that."""
    if name in record:
        return record[name]
    hint = get_type_hints(type(record))[name]
    if NoneType in get_args(hint):
        return None
    if get_origin(hint) is dict:
        return {}
    raise AttributeError(f"This result has no {name}. It has {', '.join(record)}.")


def _typed(value: Any, hint: Any) -> Any:
    """The value, with a record in place of each object that the annotation describes."""
    origin, arguments = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin is UnionType:  # Only ever `X | None`.
        return _typed(value, arguments[0])
    if origin is list:
        return [_typed(each, arguments[0]) for each in value]
    if origin is dict:
        return {key: _typed(each, arguments[1]) for key, each in value.items()}
    return hint(value) if isinstance(hint, type) and issubclass(hint, Record) else value
