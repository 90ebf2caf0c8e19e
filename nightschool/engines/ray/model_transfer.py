"""Getting a model or another folder to the cluster's nodes, by a shared disk or through S3.

The driver calls `share` or `share_model` and sends the result to a node, which calls `fetch` on it.
"""

import os
import shutil
import socket
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from nightschool.cluster.connection import on_other_machines
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.s3 import bucket_and_key, listing, s3_client
from nightschool.models.checkpoint import Checkpoint

KEPT_ON_A_NODE = 4
"""How many fetched folders a node keeps. A stage uses at most three at once."""

_CURES = {
    "NoSuchBucket": "Make the bucket, or correct runtime.cluster.store.",
    **dict.fromkeys(("404", "NoSuchKey"), "Give every node the same AWS_ variables."),
}


@dataclass(frozen=True)
class InPlace:
    """A folder on a file system that the nodes share."""

    folder: Path
    stamps: dict[str, tuple[int, int] | None]

    def fetch(self) -> Path:
        # Check each file's size and modification time. Samples from a node's stale copy would be
        # cached under the wrong model.
        for name, stamp in self.stamps.items():
            if _stamp(self.folder / name) != stamp:
                raise InputError(
                    f"The node {socket.gethostname()} does not see the same {self.folder / name}. "
                    "Mount that folder at the same path on every node, or set "
                    "runtime.cluster.store to an s3:// address."
                )
        return self.folder

    def withdraw(self) -> None:
        """Do nothing, since no copy was made."""


@dataclass(frozen=True)
class InStore:
    """A folder copied to an S3 bucket, which each node reads with its own credentials."""

    store: str
    key: str
    names: tuple[str, ...]
    cache: str

    def upload(self, folder: Path) -> None:
        with self._client() as client:
            place = self._at("")
            present = {entry["Key"] for entry in listing(client, place["Bucket"], place["Key"])}
            for name in self.names:
                if self._at(name)["Key"] not in present:
                    with (folder / name).open("rb") as file:
                        client.upload_fileobj(file, **self._at(name))

    def fetch(self) -> Path:
        """Download the folder to this node, once however many of its workers ask."""
        cache = Path(self.cache).expanduser() / "shared-folders"
        cache.mkdir(parents=True, exist_ok=True)
        folder, partial = cache / self.key, cache / "partial"
        with FileLock(cache / "lock"):
            if not folder.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
                _make_room(cache)
                self._download(partial)
                partial.rename(folder)
            os.utime(folder)
        return folder

    def withdraw(self) -> None:
        with self._client() as client:
            for name in self.names:
                client.delete_object(**self._at(name))

    def _download(self, folder: Path) -> None:
        folder.mkdir()
        with self._client() as client:
            for name in self.names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                client.download_file(Filename=str(folder / name), **self._at(name))

    def _at(self, name: str) -> dict[str, str]:
        bucket, key = bucket_and_key(f"{self.store.rstrip('/')}/{self.key}/{name}")
        return {"Bucket": bucket, "Key": key}

    def _client(self) -> AbstractContextManager[Any]:
        return s3_client(f"{self.store}, from {socket.gethostname()},", _CURES)


SharedFolder = InPlace | InStore


@dataclass(frozen=True)
class SharedModel:
    checkpoint: Checkpoint
    folder: SharedFolder | None
    """The model's files, or None for a hub model, which each node downloads for itself."""

    def fetch(self) -> Checkpoint:
        if self.folder is None:
            return self.checkpoint
        return replace(self.checkpoint, location=str(self.folder.fetch()))


def share(folder: Path, runtime: RuntimeSettings) -> SharedFolder:
    """Make every file under `folder`, as it is now, available to the other nodes."""
    return _share(folder, [file for file in folder.rglob("*") if file.is_file()], "", runtime)


def share_model(checkpoint: Checkpoint, runtime: RuntimeSettings) -> SharedModel:
    if checkpoint.revision:
        return SharedModel(checkpoint, None)
    folder = Path(checkpoint.location)
    files = [file for file in folder.iterdir() if file.is_file() and file.suffix != ".gguf"]
    return SharedModel(checkpoint, _share(folder, files, checkpoint.content, runtime))


def store_of(runtime: RuntimeSettings) -> str | None:
    return runtime.cluster.store if on_other_machines(runtime) else None


def _share(folder: Path, files: list[Path], content: str, runtime: RuntimeSettings) -> SharedFolder:
    names = tuple(sorted(file.relative_to(folder).as_posix() for file in files))
    folder = folder.absolute()
    if not (store := store_of(runtime)):
        return InPlace(folder, {name: _stamp(folder / name) for name in names})
    times = [(folder / name).stat().st_mtime_ns for name in names]
    key = digest(content or (socket.gethostname(), str(folder), times), names)[:32]
    stored = InStore(store, key, names, runtime.cluster.cache)
    stored.upload(folder)
    return stored


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, int(status.st_mtime)


def _make_room(cache: Path) -> None:
    folders = sorted(filter(Path.is_dir, cache.iterdir()), key=lambda each: -each.stat().st_mtime)
    for folder in folders[KEPT_ON_A_NODE - 1 :]:
        # Renamed first, so that a kill cannot leave half of it under its key.
        shutil.rmtree(folder.rename(cache / "partial"))
