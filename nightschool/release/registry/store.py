"""Somewhere to keep files under keys, with one atomic operation."""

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
        """None if there is no such key."""

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """For what is too large to read at once. Raises FileNotFoundError if it is not there."""

    def write(self, key: str, content: IO[bytes]) -> None:
        """Whole or not at all."""

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        """Write `new` only if the key still holds `old`, and say whether it did."""

    def files(self, prefix: str = "") -> dict[str, Stored]: ...

    def delete(self, keys: Iterable[str]) -> None: ...
