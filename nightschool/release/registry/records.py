"""The JSON files of a store. Each carries a checksum of its own fields."""

import json
from collections.abc import Mapping
from typing import Any

from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import check_format, record_text

CHECKSUM = "checksum"


class DamagedError(InputError):
    """Something in the store of releases is missing, or is not as it was written."""


def encode(fields: Mapping[str, Any]) -> bytes:
    record = json.loads(record_text(fields))  # As a reader will see it, with keys that are text.
    return record_text(record | {CHECKSUM: _checksum(record)}).encode()


def decode(stored: bytes, origin: str, required: Mapping[str, Any]) -> dict[str, Any] | None:
    """The record's fields, or None if it is damaged. `required` has the type of each needed field.

    What Nightschool stored before it wrote checksums is checked by those types alone.
    """
    try:
        record = json.loads(stored)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    if record.pop(CHECKSUM, None) not in (None, _checksum(record)):
        return None
    check_format(origin, record["format"])
    return record if _fits(record, required) else None


def _fits(value: Any, shape: Any) -> bool:
    """Whether a value has a type, or is a mapping whose fields have the types that `shape` has."""
    if not isinstance(shape, Mapping):
        return isinstance(value, shape)
    return isinstance(value, dict) and all(
        key in value and _fits(value[key], kind) for key, kind in shape.items()
    )


def _checksum(record: Mapping[str, Any]) -> str:
    return digest({key: value for key, value in record.items() if key != CHECKSUM})
