"""Makes DVC check what it restores or reuses against the recorded hash.

By itself, DVC takes any read-only object of its cache for intact. Having restored one, it notes
the expected hash for the output without reading it, so its own notes cannot be trusted either. It
has no setting for this, so three of its methods are replaced, under tests/flows/dvc/test_damage.py.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dvc.exceptions import DvcException
from dvc.stage.cache import _get_cache_hash
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.meta import Meta

from nightschool.core.console import console
from nightschool.core.hashing import SETTLE_SECONDS, read_memo, write_memo
from nightschool.core.workspace import Workspace


@contextmanager
def verifying(repo: Any, workspace: Workspace, *, reread: bool) -> Iterator[None]:
    """Within this block, DVC drops each damaged object or run-cache entry that it comes across.

    With `reread`, an object is hashed even if its inode, size and times are as they were.
    """
    hashes = _Hashes(workspace.state / "dvc_hashes.json")
    cache, state, runs = repo.cache.local, repo.state, repo.stage_cache
    with (
        patch.object(cache, "check", partial(_check, cache, hashes, reread=reread)),
        patch.object(state, "get_many", partial(_file_hashes, state.get_many, hashes)),
        patch.object(runs, "_load_cache", partial(_load_entry, runs._load_cache, runs)),
    ):
        try:
            yield
        finally:
            hashes.save()


def in_cache(out: Any) -> bool:
    """Whether the cache holds all of an output, intact."""
    if not (out.use_cache and out.hash_info):
        return False
    try:
        out.cache.check(out.hash_info.value)  # DVC would parse a folder's listing unchecked.
    except FileNotFoundError:
        return False
    return not out.changed_cache()


def needs_storing(stage: Any) -> bool:
    """Whether the stage's outputs are as dvc.lock records them, and the cache has lost some."""
    cached = [out for out in stage.outs if out.use_cache]
    return not (all(map(in_cache, cached)) or any(out.workspace_status() for out in stage.outs))


def store_again(repo: Any, stage: Any) -> None:
    """Put intact outputs back into the cache, and their entry into the run cache, if need be."""
    if not needs_storing(stage):
        return
    with repo.lock:
        stage.commit()
        if not stage.changed_stage() and all(dep.hash_info and dep.exists for dep in stage.deps):
            repo.stage_cache.save(stage)


def drop_if_damaged(repo: Any, oid: str) -> bool:
    """Read an object of the cache, however unchanged it seems, and say whether it was dropped."""
    was_there = Path(repo.cache.local.oid_to_path(oid)).exists()
    try:
        repo.cache.local.check(oid, reread=True)
    except FileNotFoundError:
        return was_there
    return False


def is_intact(stored: Path) -> bool:
    """Read an object of the cache, and say whether it has the hash that it is named for."""
    return _md5(stored) == stored.parent.name + stored.stem


class _Hashes:
    """The MD5 of files, remembered by inode, size and times. Hard links share one entry."""

    def __init__(self, memo: Path) -> None:
        self._memo = memo
        self._known = read_memo(memo)
        self._seen: dict[str, tuple[Path, str]] = {}
        self._read: set[str] = set()

    def of(self, path: Path, *, reread: bool = False) -> str:
        status = path.stat()
        stamp = _stamp(status)
        md5 = None
        if stamp in self._seen:
            md5 = self._seen[stamp][1]
        elif (known := self._known.get(stamp)) and known["ctime"] == status.st_ctime_ns:
            md5 = known["md5"]
        if md5 is None or (reread and stamp not in self._read):
            if time.time() - status.st_mtime < SETTLE_SECONDS:
                return _md5(path)
            md5 = _md5(path)
            self._read.add(stamp)
        self._seen[stamp] = path, md5
        return md5

    def save(self) -> None:
        """Remember each ctime as it is now, because DVC moves it by linking a file."""
        seen = {}
        for stamp, (path, md5) in self._seen.items():
            if status := _status_if_unchanged(path, stamp):
                seen[stamp] = {"path": str(path), "ctime": status.st_ctime_ns, "md5": md5}
        if any(self._known.get(stamp) != entry for stamp, entry in seen.items()):
            known = self._known.items()
            kept = {s: entry for s, entry in known if _status_if_unchanged(Path(entry["path"]), s)}
            write_memo(self._memo, kept | seen)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _status_if_unchanged(path: Path, stamp: str) -> os.stat_result | None:
    with suppress(OSError):
        if _stamp(status := path.stat()) == stamp:
            return status
    return None


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _check(cache: Any, hashes: _Hashes, oid: str, *_: Any, reread: bool, **__: Any) -> Any:
    """Stands in for the cache's `check`. A damaged object is dropped, and so is missing."""
    path = Path(cache.oid_to_path(oid))
    if path.is_file():
        if hashes.of(path, reread=reread) == oid.removesuffix(".dir"):
            return Meta.from_info(cache.fs.info(str(path)))
        _drop(path)
    raise FileNotFoundError(path)


def _drop(damaged: Path) -> None:
    damaged.unlink(missing_ok=True)
    warning = f"warning: {os.path.relpath(damaged)} was damaged, and is dropped from DVC's cache."
    console.print(warning, soft_wrap=True)


def _file_hashes(
    noted: Any, hashes: _Hashes, paths: Iterable[str], fs: Any, infos: dict[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    """Our hashes in place of DVC's notes, but for remote files and those tracked since DVC 2."""
    for path, meta, note in noted(paths, fs, infos):
        if fs.protocol != "local" or (note and note.name != "md5"):
            yield path, meta, note
        else:
            yield path, Meta.from_info(infos[path]), HashInfo("md5", hashes.of(Path(path)))


def _load_entry(load: Any, runs: Any, key: str, name: str) -> Any:
    """An entry of the run cache, which is named for the hash of what it says, or None."""
    path = Path(runs._get_cache_path(key, name))
    if path.suffix == ".tmp" or not path.exists():  # DVC may be writing the former.
        return None
    with suppress(DvcException, ValueError):
        if (entry := load(key, name)) and _get_cache_hash(entry) == name:
            return entry
    _drop(path)
    return None
