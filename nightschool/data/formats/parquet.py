"""Reading Parquet files and hub data sets, which both come as Arrow batches."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.compressed import check_size
from nightschool.data.formats.header import checked_layout
from nightschool.data.formats.rows import Reading, Row, Unreadable

ROWS_PER_BATCH = 256


def read_parquet(stream: IO[bytes], reading: Reading) -> Iterator[Row | Unreadable]:
    try:
        file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), reading)
        columns = _needed(file.schema_arrow.names, reading)
        yield from _rows(file.iter_batches(ROWS_PER_BATCH, columns=columns), reading)
    except (pa.ArrowException, OSError, ValueError):
        raise reading.refusal("is a damaged or unfinished Parquet file. Copy it again.") from None


def read_dataset(dataset: Any, reading: Reading) -> Iterator[Row | Unreadable]:
    """The rows of a `datasets.Dataset`, with each class label's name in place of its number."""
    dataset = dataset.select_columns(_needed(dataset.column_names, reading))
    labels = {
        column: dict(enumerate(feature.names))
        for column, feature in dataset.features.items()
        if hasattr(feature, "int2str")
    }
    for row in _rows(dataset.with_format("arrow").iter(ROWS_PER_BATCH), reading):
        if isinstance(row, Row) and labels:
            numbers: dict[str, Any] = dict(row.cells)
            named = {column: names.get(numbers[column]) for column, names in labels.items()}
            row = row._replace(cells=numbers | named)
        yield row


def _needed(names: list[str], reading: Reading) -> list[str]:
    """The columns that problems are made from. The others may hold images, and are not read."""
    needed = checked_layout(names, reading).names
    if unused := [name for name in names if name not in needed]:
        reading.note(f"columns not used: {excerpt(', '.join(unused))}")
    return [name for name in names if name in needed]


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
