"""The sample cache: an engine that asks another only for what has never been drawn."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path
from typing import Generic

from nightschool.core.console import say, tally
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import read_record, write_record
from nightschool.types.sampling import AnyRequest, EngineFor, Sample, Sampling


def cache_name(content: str, *form: object) -> str:
    """For the model with this hash. `form` is whatever else tells its samples from others of it."""
    return f"{content[:24]}-{digest(*form)[:7]}"


def files_of_other_models(folder: Path, contents: Collection[str]) -> list[Path]:
    """All that is cached in `folder` itself, but for the models with these hashes."""
    kept = tuple(content[:24] for content in contents)
    return [path for path in folder.glob("*") if path.is_file() and not path.name.startswith(kept)]


class CachedEngine(Generic[AnyRequest]):
    """`model` is a hash of what the model is. `start` is called only if a sample is missing."""

    def __init__(
        self,
        folder: Path,
        model: str,
        start: Callable[[], EngineFor[AnyRequest]],
        decode: Callable[[Sequence[int]], str] | None = None,
    ) -> None:
        """With `decode`, a known sample's text is made again, in case that has changed."""
        self._decode = decode
        # A file for each model, so that freeing a model's samples is deleting a file.
        self._path = folder / f"{model[:32]}.v1.sqlite"
        self._start: Callable[[], EngineFor[AnyRequest]] = cache(start)

    def generate(
        self, requests: Sequence[AnyRequest], sampling: Sampling
    ) -> Iterator[tuple[AnyRequest, Sample]]:
        if sampling.temperature == 0:
            sampling = replace(sampling, seed=0, top_p=1.0)
        keys = {
            request: digest(astuple(sampling), request.prompt, request.index)
            for request in requests
        }
        known = self._read(keys)
        tally["reused"] += len(known)
        for request, sample in known.items():
            text = self._decode(sample.tokens) if self._decode else sample.text
            yield request, replace(sample, text=text)
        if missing := [request for request in keys if request not in known]:
            with closing(self._connect()) as database:
                for request, sample in self._start().generate(missing, sampling):
                    # A refusal is the server's doing, and the key does not name the server.
                    if sample.finish != "refused":
                        row = keys[request], _pack(sample)
                        database.execute("REPLACE INTO samples VALUES (?, ?)", row)
                        tally["generated"] += 1
                    yield request, sample

    def measured(
        self, key: object, measure: Callable[[EngineFor[AnyRequest]], float | None]
    ) -> float | None:
        """What `measure` finds of the engine itself, remembered beside the model's samples."""
        path = self._path.with_suffix(f".{digest(key)[:16]}.json")
        with suppress(FileNotFoundError, InputError, KeyError):
            known: float | None = read_record(path)["value"]
            return known
        value = measure(self._start())
        write_record(path, {"value": value})
        return value

    def _read(self, keys: dict[AnyRequest, str]) -> dict[AnyRequest, Sample]:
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


def _pack(sample: Sample) -> bytes:
    entry = sample.tokens, sample.text, sample.finish, sample.counted
    return zlib.compress(json.dumps(entry).encode())


def _unpack(entry: bytes) -> Sample | None:
    """None for a damaged entry, which zlib's checksum gives away."""
    try:
        tokens, *others = json.loads(zlib.decompress(entry))
        return Sample(tuple(tokens), *others)
    except (zlib.error, TypeError, ValueError):
        return None
