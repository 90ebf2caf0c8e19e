"""One SQLite file of the sample cache. Damage to it costs only the samples that it touched."""

import json
import os
import sqlite3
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

_FAILURES = (sqlite3.DatabaseError, UnicodeDecodeError)
_DAMAGE = (
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_READONLY,
)
"""What a damaged page, schema or header gives. A full disk or a busy file gives none of these."""


class SampleFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def get(self, key: str) -> Sample | None:
        found = self._execute(_FIND, key)
        return _unpack(found[0][0]) if found else None

    def put(self, key: str, sample: Sample) -> None:
        entry = _pack(sample)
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
        """Replace the file with one that holds the samples which can still be read."""
        self.close()
        draft = self._path.with_name(f"{self._path.stem}.{os.getpid()}.draft")
        with closing(_connect(draft)) as fresh:
            fresh.execute("BEGIN")
            fresh.executemany(_STORE, _readable_rows(self._path))
            fresh.execute("COMMIT")
            (count,) = fresh.execute("SELECT count(*) FROM samples").fetchone()
        for journal in self._path.parent.glob(f"{self._path.name}-*"):
            journal.unlink(missing_ok=True)
        draft.replace(self._path)
        say(f"The sample cache {self._path.name} was damaged. {count:,} of its samples are kept.")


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
    """The intact rows before the first damaged page of the table, and those after the last."""
    for order in ("ASC", "DESC"):
        with suppress(*_FAILURES), closing(sqlite3.connect(path)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            # This lets SQLite read a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
            rows = database.execute(f"SELECT key, entry FROM samples ORDER BY rowid {order}")
            yield from (row for row in rows if _unpack(row[1]))


def _pack(sample: Sample) -> bytes:
    entry = sample.tokens, sample.text, sample.finish, sample.counted
    return zlib.compress(json.dumps(entry).encode())


def _unpack(entry: bytes) -> Sample | None:
    """The stored sample, or None if zlib's checksum shows that the entry is damaged."""
    try:
        tokens, *others = json.loads(zlib.decompress(entry))
        return Sample(tuple(tokens), *others)
    except (zlib.error, TypeError, ValueError):
        return None
