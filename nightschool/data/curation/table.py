"""The table of ingested rows that curation drops rows from, and the files written from it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightschool.config.stages.curate import Splits
from nightschool.config.stages.data import UNLABELLED
from nightschool.data.curation.splits import PRECEDENCE, split_of
from nightschool.data.tables import INGESTED, PROBLEMS, images_in, problem_row
from nightschool.types.problem import ENVIRONMENT, Problem

BATCH = 8192
"""How many rows become Python objects at a time. The rest stay in Arrow's compact form."""

DROPPED = pa.schema(
    [
        *(INGESTED.field(name) for name in ("id", "question", "answer", "source", "file", "line")),
        ("split", pa.string()),
        ("reason", pa.string()),
        ("detail", pa.string()),
        ("matched_id", pa.string()),
        ("matched_question", pa.string()),
        ("matched_answer", pa.string()),
        ("matched_split", pa.string()),
        ("matched_file", pa.string()),
        ("matched_line", pa.int64()),
    ]
)
"""The schema of dropped.parquet.

`split` is where the row would have gone. The `matched_` columns describe the row that it copies or
conflicts with, and are null if there is none.
"""


class Reason(StrEnum):
    BAD_REFERENCE = "bad reference"
    CONFLICT = "conflicting answers"
    DUPLICATE = "duplicate"
    NEAR_DUPLICATE = "near duplicate"
    CONTAMINATION = "contamination"
    TRAINED = "trained on"
    CAP = "over the cap"
    NO_LABEL = "no label from the teacher"


class Drop(NamedTuple):
    reason: Reason
    detail: str
    match: int | None


class CurationTable:
    """The ingested rows, numbered by priority: of two copies, the one with the lower number stays.

    The numbering depends on content alone, so nothing built on it depends on the input's order.
    """

    def __init__(self, ingested: Path, shares: Splits, *, by_image: bool = False) -> None:
        """With `by_image`, problems that have the same images are in the same split."""
        table = _with_labelled(_read_whole(ingested))
        keys = table["id"].to_pylist()
        if by_image:
            pairs = zip(keys, table["extra"].to_pylist(), strict=True)
            keys = [image_key(extra) or key for key, extra in pairs]
        placed = zip(keys, table["role"].to_pylist(), strict=True)
        splits = [split_of(key, role, shares) for key, role in placed]
        self._table = table.append_column("split", pa.array(splits, pa.string()))
        self._positions = _by_priority(self._table)
        self._drops: dict[int, Drop] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def remaining(self) -> list[int]:
        return [row for row in range(len(self)) if row not in self._drops]

    def read(self, rows: Sequence[int], columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        for start in range(0, len(rows), BATCH):
            yield from self._take(rows[start : start + BATCH], columns).to_pylist()

    def drop(self, row: int, reason: Reason, detail: str, match: int | None = None) -> None:
        """Drop a row. One that is dropped twice keeps its first reason."""
        self._drops.setdefault(row, Drop(reason, detail, match))

    def unlabelled(self) -> list[int]:
        rows = self.remaining()
        labelled = self._take(rows, ["labelled"])["labelled"].to_pylist()
        return [row for row, has_label in zip(rows, labelled, strict=True) if not has_label]

    def label(self, problems: Mapping[int, Problem]) -> None:
        """Give rows the answers of `problems`. Their ids, splits and priorities stay."""
        in_order = sorted(problems, key=self._positions.__getitem__)
        changed = np.zeros(len(self), dtype=bool)
        changed[self._positions[in_order]] = True
        rows = [problem_row(problems[row]) | {"labelled": True} for row in in_order]
        for name in ("answer", "solution", "extra", "labelled"):
            old = self._table[name].combine_chunks()
            new = pc.replace_with_mask(old, changed, pa.array([r[name] for r in rows], old.type))
            self._table = self._table.set_column(self._table.column_names.index(name), name, new)

    def reasons(self) -> dict[str, int]:
        """How many rows were dropped for each reason that occurred."""
        tally = Counter(drop.reason for drop in self._drops.values())
        return {reason.value: tally[reason] for reason in Reason if tally[reason]}

    def kept(self) -> pa.Table:
        """The remaining problems in order of id, with `labelled`, `split`, `file` and `line`."""
        rows = np.array(self.remaining(), dtype=np.int64)
        by_id = pc.sort_indices(self._take(rows, ["id"])["id"]).to_numpy()
        return self._take(rows[by_id], [*PROBLEMS.names, "labelled", "split", "file", "line"])

    def dropped(self, only: Reason | None = None) -> Iterator[pa.Table]:
        """The dropped rows in batches, with the schema `DROPPED`."""
        own = [name for name in DROPPED.names if name in self._table.column_names]
        matched = [name.removeprefix("matched_") for name in DROPPED.names if "matched_" in name]
        chosen = sorted(row for row, drop in self._drops.items() if only in (None, drop.reason))
        for start in range(0, len(chosen), BATCH):
            rows = chosen[start : start + BATCH]
            reasons, details, matches = zip(*(self._drops[row] for row in rows), strict=True)
            positions = pa.array(self._positions).take(pa.array(matches, pa.int64()))
            columns = [
                *self._take(rows, own).columns,
                pa.array([reason.value for reason in reasons]),
                pa.array(details),
                *self._table.select(matched).take(positions).columns,
            ]
            yield pa.table(columns, names=DROPPED.names).cast(DROPPED)

    def _take(self, rows: Sequence[int] | np.ndarray, columns: Sequence[str]) -> pa.Table:
        return self._table.select(columns).take(self._positions[rows])


def image_key(extra: str) -> str:
    """What decides the split of a row that has images."""
    return " ".join(sorted(images_in(extra)))


def _read_whole(path: Path) -> pa.Table:
    """Read one array per column, since Arrow joins a column's chunks anew for every `take`."""
    columns = {}
    with pq.ParquetFile(path) as file:
        for field in INGESTED:
            # An array of Arrow's plain string type holds at most 2 GB.
            kind = pa.large_string() if field.type == pa.string() else field.type
            columns[field.name] = file.read([field.name])[0].cast(kind).combine_chunks()
    return pa.table(columns)


def _with_labelled(table: pa.Table) -> pa.Table:
    """Add the column `labelled`, and give unlabelled rows their source's own role.

    The source's role decides, so that a blank answer in a labelled source counts as a bad
    reference. A task that its environment scores has no reference to check.
    """
    is_task = pc.equal(table["grader"], ENVIRONMENT)
    labelled = pc.invert(pc.or_(pc.starts_with(table["role"], UNLABELLED), is_task))
    roles = pc.if_else(pc.equal(table["role"], UNLABELLED), "train", table["role"])
    roles = pc.replace_substring(roles, f"{UNLABELLED} ", "")
    table = table.set_column(INGESTED.get_field_index("role"), "role", roles)
    return table.append_column("labelled", labelled)


def _by_priority(table: pa.Table) -> np.ndarray:
    """Row positions by priority: by split, then labelled, solved and uncapped rows first."""
    ties = ("id", "source", "question", "answer", "solution", "grader", "extra", "role", "cap")
    keys = {
        "split": pc.index_in(table["split"], pa.array(PRECEDENCE)),
        "unlabelled": pc.invert(table["labelled"]),
        "unsolved": pc.is_null(table["solution"]),
        "capped": pc.is_valid(table["cap"]),
        **{name: table[name] for name in ties},
        "tags": pc.binary_join(table["tags"], "\0"),
        "file": table["file"],
        "line": table["line"],
    }
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    return np.asarray(order, dtype=np.int64)


def write_split(path: Path, kept: pa.Table, split: str) -> None:
    """Write one split. The file's bytes depend on its own rows, and on nothing else in `kept`."""
    problems = kept.select(PROBLEMS.names)
    rows = pc.indices_nonzero(pc.equal(kept["split"].combine_chunks(), split))
    batches = (problems.take(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH))
    _write(path, batches, PROBLEMS)


def write_dropped(folder: Path, table: CurationTable) -> None:
    _write(folder / "dropped.parquet", table.dropped(), DROPPED)


def _write(path: Path, batches: Iterable[pa.Table], schema: pa.Schema) -> None:
    # Never in place: an earlier output may be linked to DVC's cache.
    path.unlink(missing_ok=True)
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_table(batch.cast(schema))
