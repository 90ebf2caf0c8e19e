"""Writing the splits, and the list of what was left out of them."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightschool.curation.pool import BATCH, DROPPED, Pool
from nightschool.data.tables import PROBLEMS


def write_split(path: Path, kept: pa.Table, split: str) -> None:
    """The file's bytes depend on the split's own rows, and on nothing else in `kept`."""
    problems = kept.select(PROBLEMS.names)
    rows = pc.indices_nonzero(pc.equal(kept["split"].combine_chunks(), split))
    batches = (problems.take(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH))
    _write(path, batches, PROBLEMS)


def write_dropped(folder: Path, pool: Pool) -> None:
    _write(folder / "dropped.parquet", pool.dropped(), DROPPED)


def _write(path: Path, batches: Iterable[pa.Table], schema: pa.Schema) -> None:
    # Never in place: an earlier output may be linked to DVC's cache.
    path.unlink(missing_ok=True)
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_table(batch.cast(schema))
