"""A list that is kept on disk, for what is too large to hold in memory, such as traces."""

import os
import pickle
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkstemp
from typing import Any, Generic, TypeVar, overload

T = TypeVar("T")


class Spool(Sequence[T]):
    """A list whose items are pickled into a temporary file in `folder`. Each takes 8 bytes of RAM.

    The file is deleted with the spool. A pickled copy, as a training rank gets, reads the same file
    for as long as the original lives. The file is not mapped, as its pages would count as memory.
    """

    def __init__(self, folder: Path | None, items: Iterable[T] = ()) -> None:
        descriptor, name = mkstemp(".spool", dir=folder)
        os.close(descriptor)
        self._path = Path(name).absolute()
        weakref.finalize(self, self._path.unlink, missing_ok=True)
        self._offsets = self._written(items)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[T]:
        return self._read(self._offsets)

    @overload
    def __getitem__(self, place: int) -> T: ...
    @overload
    def __getitem__(self, place: slice) -> list[T]: ...
    def __getitem__(self, place: int | slice) -> T | list[T]:
        if isinstance(place, slice):
            return list(self._read(self._offsets[place]))
        (item,) = self._read([self._offsets[place]])
        return item

    def __setitem__(self, place: int, item: T) -> None:
        (self._offsets[place],) = self._written([item])

    def append(self, item: T) -> None:
        self._offsets += self._written([item])

    def _written(self, items: Iterable[T]) -> "array[int]":
        offsets = array("q")
        with self._path.open("ab") as file:
            for item in items:
                offsets.append(file.tell())
                pickle.dump(item, file)
        return offsets

    def _read(self, offsets: Iterable[int]) -> Iterator[T]:
        with self._path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield pickle.load(file)


class SpooledDict(Mapping[str, T]):
    """A dict whose values are in a `Spool`."""

    def __init__(self, folder: Path | None, items: Iterable[tuple[str, T]] = ()) -> None:
        self._places: dict[str, int] = {}
        self._values: Spool[T] = Spool(folder)
        for key, value in items:
            self[key] = value

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __getitem__(self, key: str) -> T:
        return self._values[self._places[key]]

    def __setitem__(self, key: str, value: T) -> None:
        self._places[key] = len(self._values)
        self._values.append(value)


@dataclass(frozen=True)
class Mapped(Sequence[T], Generic[T]):
    """`function` of each of the `items`, worked out whenever it is read."""

    function: Callable[[Any], T]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[T]:
        return map(self.function, self.items)

    @overload
    def __getitem__(self, place: int) -> T: ...
    @overload
    def __getitem__(self, place: slice) -> list[T]: ...
    def __getitem__(self, place: int | slice) -> T | list[T]:
        if isinstance(place, slice):
            return list(map(self.function, self.items[place]))
        return self.function(self.items[place])
