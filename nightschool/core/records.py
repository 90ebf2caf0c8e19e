"""Small JSON files that say which version of their format they are in."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nightschool.core.errors import InputError

FORMAT = 1


def write_manifest(folder: Path, counts: Mapping[str, int], **details: object) -> None:
    """Describe a stage's outputs. A manifest holds no time and no absolute path."""
    write_record(folder / "manifest.json", {"counts": dict(counts), **details})


def read_manifest(folder: Path) -> dict[str, Any]:
    cure = "`nightschool run` restores it, or makes it again."
    return read_record(folder / "manifest.json", cure)


def is_stage_output(folder: Path) -> bool:
    """Whether one of our stages wrote the folder. In an older graph, a user's may have its name."""
    try:
        return "pin" in read_manifest(folder)
    except (InputError, OSError):
        return False


def amend_manifest(folder: Path, **details: object) -> None:
    write_record(folder / "manifest.json", read_manifest(folder) | details)


def record_text(fields: Mapping[str, object]) -> str:
    return json.dumps({"format": FORMAT, **fields}, indent=2, allow_nan=False) + "\n"


def write_record(path: Path, fields: Mapping[str, object]) -> None:
    replace_text(path, record_text(fields))


def read_record(path: Path, cure: str = "Delete it, and run again.") -> dict[str, Any]:
    return parse_record(path.read_bytes(), str(path), cure)


def parse_record(text: bytes, origin: str, cure: str = "Put back a copy of it.") -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(text)
        version = record["format"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(f"{origin} {damage_in(text)}. {cure}") from None
    check_format(origin, version)
    return record


def has_merge_conflict(text: bytes) -> bool:
    return bool(re.search(rb"^(<{7}|>{7}) ", text, re.MULTILINE))


def damage_in(text: bytes) -> str:
    """What to say of a file that cannot be parsed, after its name."""
    return "holds an unresolved merge conflict" if has_merge_conflict(text) else "is damaged"


def check_format(path: Path | str, version: object, newest: int = FORMAT) -> None:
    if not isinstance(version, int) or version > newest:
        raise InputError(
            f"{path} is in format {version}, and this version of Nightschool reads formats up to "
            f"{newest}. Upgrade Nightschool."
        )


def replace_text(path: Path, text: str) -> None:
    """Write whole or not at all, and never in place: an output may be linked to DVC's cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(text.encode())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
