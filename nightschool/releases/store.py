"""Somewhere to keep files under keys, with one atomic operation."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from nightschool.errors import InputError


class Stored(NamedTuple):
    size: int
    modified: datetime


class Store(Protocol):
    address: str

    def read(self, key: str) -> bytes | None:
        """None if there is no such key."""

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """For what is too large to read at once. Raises FileNotFoundError if it is not there."""

    def write(self, key: str, content: IO[bytes]) -> None:
        """Whole or not at all."""

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        """Write `new` only if the key still holds `old`, and say whether it did."""

    def files(self, prefix: str = "") -> dict[str, Stored]: ...

    def delete(self, keys: Iterable[str]) -> None: ...


def open_store(address: str, root: Path) -> Store:
    """A relative folder is taken from `root`."""
    from nightschool.releases.folder_store import FolderStore
    from nightschool.releases.s3_store import S3Store

    if address.startswith("s3://"):
        return S3Store(address)
    if "://" in address:
        raise InputError(
            f"{address} is no store of releases. Name a folder, or s3://bucket/prefix."
        )
    return FolderStore(root / os.path.expanduser(address))  # noqa: PTH111 (Path's can raise)
