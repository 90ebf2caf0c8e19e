"""The interface of a store of releases: files under keys, with an atomic compare-and-swap."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import datetime
from typing import IO, NamedTuple, Protocol


class Stored(NamedTuple):
    size: int
    modified: datetime


class Store(Protocol):
    address: str

    def read(self, key: str) -> bytes | None:
        """The content under a key, or None if there is no such key."""

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """Open a key's content as a stream. Raises FileNotFoundError if there is no such key."""

    def write(self, key: str, content: IO[bytes]) -> None:
        """Write the content under a key, whole or not at all."""

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        """Write `new` only if the key still holds `old`, and say whether it did."""

    def files(self, prefix: str = "") -> dict[str, Stored]: ...

    def delete(self, keys: Iterable[str]) -> None: ...
