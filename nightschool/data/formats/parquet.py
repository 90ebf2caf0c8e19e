"""Reading Parquet files and hub data sets, which both come as Arrow batches."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.compressed import check_size
from nightschool.data.formats.header import checked_layout
from nightschool.data.formats.nested import is_nest
from nightschool.data.formats.rows import Reading, Row, Unreadable
from nightschool.grading.graders import grader_class

ROWS_PER_BATCH = 256


def read_parquet(stream: IO[bytes], reading: Reading) -> Iterator[Row | Unreadable]:
    try:
        file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), reading)
        schema = file.schema_arrow
        rows = _rows(file.iter_batches(ROWS_PER_BATCH, columns=_needed(schema, reading)), reading)
        grader = grader_class(reading.settings.grader)
        is_classes = grader.needs_labels or grader.structured
        yield from _named(rows, _class_names(schema) if is_classes else {})
    except (pa.ArrowException, OSError, ValueError):
        raise reading.refusal("is a damaged or unfinished Parquet file. Copy it again.") from None


def read_dataset(dataset: Any, reading: Reading) -> Iterator[Row | Unreadable]:
    """The rows of a `datasets.Dataset`, with each class label's name in place of its number."""
    dataset = dataset.select_columns(_needed(dataset.features.arrow_schema, reading))
    features = dict(dataset.features)
    if grader_class(reading.settings.grader).structured:  # A column may list several classes.
        features = {name: getattr(each, "feature", each) for name, each in features.items()}
    classes = {name: each.names for name, each in features.items() if hasattr(each, "int2str")}
    return _named(_rows(dataset.with_format("arrow").iter(ROWS_PER_BATCH), reading), classes)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each column's classes, which `datasets` leaves in a Parquet file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        items = {n: each.get("feature", each) for n, each in features.items() if type(each) is dict}
        return {name: list(each["names"]) for name, each in items.items() if "names" in each}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _named(
    rows: Iterable[Row | Unreadable], classes: dict[str, list[str]]
) -> Iterator[Row | Unreadable]:
    names: dict[str, dict[Any, str]] = {c: dict(enumerate(each)) for c, each in classes.items()}

    def named(column: str, cell: object) -> object:
        if column not in names:
            return cell
        return [named(column, c) for c in cell] if type(cell) is list else names[column].get(cell)

    for row in rows:
        if isinstance(row, Row) and names:
            row = row._replace(cells={c: named(c, cell) for c, cell in row.cells.items()})
        yield row


def _needed(schema: pa.Schema, reading: Reading) -> list[str]:
    """The columns that problems are made from, and those of text, which may belong to them."""
    if (
        reading.every_column
        or reading.settings.reads_any_column
        or reading.settings.environment
        or any(map(is_nest, schema.names))
    ):
        return list(schema.names)
    used = checked_layout(schema.names, reading).names
    texts = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    needed = [name for name in schema.names if name in used or name in texts]
    if unread := [name for name in schema.names if name not in needed]:
        reading.note(f"columns not used: {excerpt(', '.join(unread))}")
    return needed


def _rows(batches: Iterable[Any], reading: Reading) -> Iterator[Row | Unreadable]:
    line = size = 0
    for batch in batches:
        size += batch.nbytes
        check_size(size, reading)
        for cells in _cells(_with_short_floats(batch)):
            line += 1
            yield Unreadable(line, reasons.DAMAGED_TEXT, "") if cells is None else Row(line, cells)


def _with_short_floats(batch: Any) -> Any:
    """Convert float32 columns to float64 through text, or 0.1 would be 0.10000000149011612."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_float32(field.type):
            wide = batch.column(index).cast(pa.string()).cast(pa.float64())
            batch = batch.set_column(index, field.name, wide)
    return batch


def _cells(batch: Any) -> list[dict[str, object] | None]:
    """Each row's cells, or None for a row with a value that Python cannot hold."""
    try:
        return list(batch.to_pylist())
    except (ValueError, OverflowError):
        if len(batch) == 1:
            return [None]
        return [cells for index in range(len(batch)) for cells in _cells(batch.slice(index, 1))]
