"""The sample cache: an engine that asks another only for what has never been drawn."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path

from nightschool.engines.engine import Engine, Request, Sample, Sampling
from nightschool.hashing import digest
from nightschool.progress import say, tally


class CachedEngine:
    """`model` is the weights' content hash. `start` is called only if a sample is missing."""

    def __init__(self, folder: Path, model: str, start: Callable[[], Engine]) -> None:
        # A file for each model, so that freeing a model's samples is deleting a file.
        self._path = folder / f"{model[:32]}.v1.sqlite"
        self._start = cache(start)

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        if sampling.temperature == 0:
            sampling = replace(sampling, seed=0, top_p=1.0)
        keys = {
            request: digest(astuple(sampling), request.prompt, request.index)
            for request in requests
        }
        known = self._read(keys)
        tally["reused"] += len(known)
        yield from known.items()
        if missing := [request for request in keys if request not in known]:
            with closing(self._connect()) as database:
                for request, sample in self._start().generate(missing, sampling):
                    entry = zlib.compress(json.dumps(astuple(sample)).encode())
                    database.execute("REPLACE INTO samples VALUES (?, ?)", (keys[request], entry))
                    tally["generated"] += 1
                    yield request, sample

    def _read(self, keys: dict[Request, str]) -> dict[Request, Sample]:
        known = {}
        try:
            with closing(self._connect()) as database:
                for request, key in keys.items():
                    found = database.execute("SELECT entry FROM samples WHERE key = ?", (key,))
                    if (row := found.fetchone()) and (sample := _unpack(row[0])):
                        known[request] = sample
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            say(f"The sample cache {self._path.name} is damaged, and starts again empty.")
            for part in self._path.parent.glob(f"{self._path.name}*"):
                part.unlink()
        return known

    def _connect(self) -> sqlite3.Connection:
        """Each statement commits by itself, so a killed run keeps all that it had finished."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=60, isolation_level=None)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("CREATE TABLE IF NOT EXISTS samples (key TEXT PRIMARY KEY, entry BLOB)")
        return database


def _unpack(entry: bytes) -> Sample | None:
    """None for a damaged entry, which zlib's checksum gives away."""
    try:
        tokens, text, finish = json.loads(zlib.decompress(entry))
    except (zlib.error, TypeError, ValueError):
        return None
    return Sample(tuple(tokens), text, finish)
