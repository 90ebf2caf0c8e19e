"""Hashes of content. Splits, subsamples and seeds come from these, never from row order."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightschool.core.records import replace_text


def digest(*parts: object) -> str:
    """The SHA-256, in hex, of values that JSON can hold.

    Any other sequence or mapping, such as one on disk, is read an item at a time, and has the hash
    of the equal list or dict.
    """
    content = hashlib.sha256()
    for piece in _json_pieces(parts):
        content.update(piece.encode())
    return content.hexdigest()


def _json_pieces(value: object) -> Iterator[str]:
    try:
        whole = json.dumps(value, sort_keys=True)
    except TypeError:
        if isinstance(value, bytes) or not isinstance(value, Mapping | Sequence):
            raise
    else:
        yield whole
        return
    if isinstance(value, Mapping):
        yield "{"
        for place, key in enumerate(sorted(value)):
            yield f"{', ' if place else ''}{json.dumps(key)}: "
            yield from _json_pieces(value[key])
        yield "}"
    else:
        yield "["
        for place, item in enumerate(value):
            yield ", " if place else ""
            yield from _json_pieces(item)
        yield "]"


def unit_interval(*parts: object) -> float:
    """A number in [0, 1) that depends on `parts` alone, and is uniform over them."""
    return int(digest(*parts)[:13], 16) / 16**13


def file_hash(path: Path) -> str:
    """The SHA-256, in hex, of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# A file written twice within one tick of its clock keeps its times, and some clocks tick slowly.
SETTLE_SECONDS = 2


def read_memo(path: Path) -> dict[str, Any]:
    """What `write_memo` stored, or nothing if the file is missing or damaged."""
    with suppress(OSError, KeyError, TypeError, ValueError):
        memo = json.loads(path.read_bytes())
        if memo["checksum"] == digest(memo["entries"]):
            return dict(memo["entries"])
    return {}


def write_memo(path: Path, entries: Mapping[str, object]) -> None:
    """Store results that can be worked out again, with a checksum."""
    with suppress(OSError):  # `gc` hashes models, and must work on a full disk.
        replace_text(path, json.dumps({"checksum": digest(entries), "entries": entries}))


class FileHashes:
    def __init__(self, state: Path) -> None:
        self._memo = state / "file_hashes.json"
        self._known = read_memo(self._memo)

    def __call__(self, path: Path) -> str:
        status = path.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        match self._known.get(str(path)):
            case [known_stamp, str(content)] if known_stamp == stamp:
                return content
        content = file_hash(path)
        # Small files are quicker to hash again than to remember.
        if status.st_size > 2**20 and time.time() - status.st_ctime > SETTLE_SECONDS:
            self._known[str(path)] = [stamp, content]
            write_memo(self._memo, self._known)
        return content
