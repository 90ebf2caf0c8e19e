"""One SQLite file of the sample cache. A damaged one is rebuilt from what can still be read."""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from nightschool.core.console import say
from nightschool.types.sampling import Sample

# The key is compared in the row as well as in the index, where a flipped bit can name another row.
_FIND = """
    SELECT entry FROM samples
    WHERE rowid = (SELECT rowid FROM samples WHERE key = ?1) AND +key = ?1
"""
_STORE = "REPLACE INTO samples (key, entry) VALUES (?, ?)"
_ROW = "SELECT key, entry FROM samples WHERE rowid = ?"

_FAILURES = (sqlite3.DatabaseError, UnicodeDecodeError)
_DAMAGE = (
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_READONLY,
)
"""What a damaged page, schema or header gives. A full disk or a busy file gives none of these."""


class CacheFile:
    """Values that JSON can hold, by key. A damaged entry is never returned."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def read(self, key: str) -> Any:
        """The stored value, or None."""
        found = self._execute(_FIND, key)
        return _unpack(found[0][0]) if found else None

    def write(self, key: str, value: object) -> None:
        # The default level takes several times as long on a long sample, to save a tenth.
        entry = zlib.compress(json.dumps(value).encode(), 1)
        self._execute(_STORE, key, entry)
        # With a damaged page, SQLite may store a row and never find it. Each run would redraw it.
        if not self._execute(_FIND, key):
            self._rebuild()
            self._execute(_STORE, key, entry)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            self._database = self._database or _connect(self._path)
            return self._database.execute(statement, values).fetchall()
        except _FAILURES as error:
            if not self._is_damage(error):
                raise
        self._rebuild()
        self._database = _connect(self._path)
        return self._database.execute(statement, values).fetchall()

    def _is_damage(self, error: Exception) -> bool:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        return code in _DAMAGE and os.access(self._path, os.W_OK)

    def _rebuild(self) -> None:
        """Set the file aside, and put in its place one with the samples that can still be read."""
        self.close()
        draft = self._path.with_name(f"{self._path.stem}.{os.getpid()}.draft")
        with closing(_connect(draft)) as fresh:
            fresh.execute("BEGIN")
            fresh.executemany(_STORE, _readable_rows(self._path))
            fresh.execute("COMMIT")
            (count,) = fresh.execute("SELECT count(*) FROM samples").fetchone()
        aside = f"{self._path.stem}.{time.time_ns()}.damaged"
        for file in [*self._path.parent.glob(f"{self._path.name}-*"), self._path]:  # And journals.
            with suppress(FileNotFoundError):
                file.rename(file.with_name(file.name.replace(self._path.name, aside)))
        draft.replace(self._path)
        say(
            f"The sample cache {self._path.name} was damaged. {count:,} of its samples are kept, "
            f"and the damaged file is now {aside}."
        )


class SampleFile(CacheFile):
    def get(self, key: str) -> Sample | None:
        match self.read(key):
            case [list(tokens), *others]:
                return Sample(tuple(tokens), *others)
        return None

    def put(self, key: str, sample: Sample) -> None:
        self.write(key, (sample.tokens, sample.text, sample.finish, sample.counted))


def _connect(path: Path) -> sqlite3.Connection:
    """Open the file in autocommit mode, so that a killed run keeps every finished sample."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as unless_ready:
        database = sqlite3.connect(path, timeout=60, isolation_level=None)
        unless_ready.callback(database.close)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("CREATE TABLE IF NOT EXISTS samples (key TEXT PRIMARY KEY, entry BLOB)")
        unless_ready.pop_all()
    return database


def _readable_rows(path: Path) -> Iterator[tuple[str, bytes]]:
    """The intact rows, each looked up by its rowid, since a scan ends at the first damaged page.

    A damaged inner page of the table hides the rows below it, and a damaged header hides them all.
    """
    with closing(sqlite3.connect(path)) as database:
        database.text_factory = lambda text: text.decode(errors="replace")
        with suppress(*_FAILURES):
            # This lets SQLite read a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
        last, gap = 0, 1
        # The highest rowid may be unreadable, so the search ends in steps that grow with the gap.
        while gap < 2**32:
            row = None
            with suppress(*_FAILURES):
                row = database.execute(_ROW, (last + gap,)).fetchone()
            if row and _unpack(row[1]):
                yield row
                last, gap = last + gap, 1
            else:
                gap += 1 + gap // 64


def _unpack(entry: bytes) -> Any:
    """The stored value, or None if zlib's checksum shows that the entry is damaged."""
    try:
        return json.loads(zlib.decompress(entry))
    except (zlib.error, TypeError, ValueError):
        return None
