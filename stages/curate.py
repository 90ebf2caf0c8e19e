"""Deduplicate, decontaminate and split the problems, then check what is left."""

from collections import Counter

from nightschool.config.data import CurateSettings
from nightschool.config.expectations import Expectations
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.curation.dedup import drop_copies
from nightschool.data.curation.filters import (
    announce_drops,
    drop_bad_references,
    drop_over_caps,
    require_splits,
)
from nightschool.data.curation.table import CurationTable, write_dropped, write_split
from nightschool.data.validation.validate import validate

SPLITS = ("train", "dev", "gate", "test", "benchmark")


def run(workspace: Workspace, curate: CurateSettings, expectations: Expectations) -> None:
    pool = CurationTable(workspace.artifacts("ingest") / "problems.parquet", curate.splits)
    drop_bad_references(pool)
    drop_copies(pool, curate)
    drop_over_caps(pool, curate.splits)
    announce_drops(pool)

    kept = pool.kept()
    sizes = Counter(kept["split"].to_pylist())
    try:
        require_splits(pool, sizes, curate.splits)
        validate(workspace, "curate", "problems", kept, expectations)
    except InputError:
        if pool.reasons():
            write_dropped(workspace.evidence("curate"), pool)
            say("The dropped problems are listed in logs/curate/dropped.parquet")
        raise

    folder = workspace.output("curate")
    for split in SPLITS:
        write_split(workspace.split(split), kept, split)
    write_dropped(folder, pool)
    counts = {"read": len(pool), **{s: sizes[s] for s in SPLITS}, "dropped": len(pool) - len(kept)}
    write_manifest(folder, counts, dropped=pool.reasons())
    say(", ".join(f"{count} {name}" for name, count in counts.items()))
