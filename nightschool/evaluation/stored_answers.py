"""A table of answers, of which only the columns that are used are read into memory."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from nightschool.data.tables import count_rows, stream_rows
from nightschool.evaluation.scores import Answer


class Tables(NamedTuple):
    """The files of one model's answers, in its evaluation's folder."""

    answers: str
    """Those to the test and benchmark problems."""
    dev: str


MODEL_TABLES = Tables("answers.parquet", "dev.parquet")
GGUF_TABLES = Tables("gguf.parquet", "gguf_dev.parquet")


class _Columns(dict[str, list[Any]]):
    """Reads a column when it is first asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = pq.read_schema(path).names

    def __missing__(self, name: str) -> list[Any]:
        if name not in self.names:
            raise KeyError(name)
        values = (row[name] for row in stream_rows(self.path, [name]))
        # Most text repeats, from row to row or from one model's table to the next.
        self[name] = [sys.intern(each) if isinstance(each, str) else each for each in values]
        return self[name]


class _StoredAnswer(Mapping[str, Any]):
    __slots__ = ("columns", "place")

    def __init__(self, columns: _Columns, place: int) -> None:
        self.columns, self.place = columns, place

    def __getitem__(self, name: str) -> Any:
        return self.columns[name][self.place]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns.names)

    def __len__(self) -> int:
        return len(self.columns.names)


def stored_answers(path: Path) -> list[Answer]:
    """The table's rows. Asking one for its response loads all of them, so use `with_text`."""
    columns = _Columns(path)
    return [_StoredAnswer(columns, place) for place in range(count_rows(path))]


def with_text(answers: Sequence[Answer], shorten: Callable[[str], str] = str) -> list[Answer]:
    """These few answers with every column, found in one pass over each of their tables."""
    whole = list(answers)
    wanted: defaultdict[Path, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, answer in enumerate(answers):
        if isinstance(answer, _StoredAnswer):
            wanted[answer.columns.path][answer.place].append(position)
    for path, positions in wanted.items():
        for place, row in zip(range(max(positions) + 1), stream_rows(path), strict=False):
            for position in positions.get(place, ()):
                whole[position] = row | {"response": row["response"] and shorten(row["response"])}
    return whole
