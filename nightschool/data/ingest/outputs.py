"""The two tables of the ingest stage, written a batch at a time so that memory stays flat."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.config.stages.data import UNLABELLED, Source
from nightschool.data.ingest.read import Kept, SetAside
from nightschool.data.sources.origin import Origin
from nightschool.data.tables import INGESTED, problem_row

SET_ASIDE = pa.schema(
    [("file", pa.string()), ("line", pa.int64()), ("reason", pa.string()), ("excerpt", pa.string())]
)
ROWS_PER_BATCH = 10_000
CHARACTERS_PER_BATCH = 32_000_000
_FORMULA_SIGNS = ("=", "+", "-", "@")


@contextmanager
def writing(folder: Path) -> Iterator[Callable[[Origin, Kept | SetAside], None]]:
    """Yield a function that writes a row to problems.parquet or to set_aside.parquet."""
    with (
        _table(folder / "problems.parquet", INGESTED) as keep,
        _table(folder / "set_aside.parquet", SET_ASIDE) as set_aside,
    ):

        def write(origin: Origin, outcome: Kept | SetAside) -> None:
            if isinstance(outcome, SetAside):
                set_aside(outcome._asdict(), len(outcome.excerpt))
                return
            file, line, problem = outcome
            row = problem_row(problem)
            row.update(role=_role(origin.settings), cap=origin.settings.cap, file=file, line=line)
            keep(row, sum(len(cell) for cell in row.values() if isinstance(cell, str)))

        yield write


def _role(source: Source) -> str:
    if not source.unlabelled:
        return source.role
    return UNLABELLED if source.role == "train" else f"{UNLABELLED} {source.role}"


def export_set_aside(folder: Path, target: Path) -> None:
    """Copy the rows that were set aside to a file that opens in an editor or a spreadsheet."""
    with (
        pq.ParquetFile(folder / "set_aside.parquet") as table,
        target.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.DictWriter(file, SET_ASIDE.names)
        writer.writeheader()
        for batch in table.iter_batches():
            for row in batch.to_pylist():
                writer.writerow({name: _as_text(cell) for name, cell in row.items()})


def _as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_SIGNS)
    return f"'{cell}" if is_formula else cell


@contextmanager
def _table(path: Path, schema: pa.Schema) -> Iterator[Callable[[dict[str, Any], int], None]]:
    rows: list[dict[str, Any]] = []
    characters = 0

    def add(row: dict[str, Any], size: int) -> None:
        nonlocal characters
        rows.append(row)
        characters += size
        if len(rows) >= ROWS_PER_BATCH or characters >= CHARACTERS_PER_BATCH:
            writer.write_table(pa.Table.from_pylist(rows, schema))
            rows.clear()
            characters = 0

    path.unlink(missing_ok=True)  # An earlier output may be a link into DVC's cache.
    with pq.ParquetWriter(path, schema) as writer:
        yield add
        if rows:
            writer.write_table(pa.Table.from_pylist(rows, schema))
