"""Deduplicate, decontaminate and split the problems, then check what is left."""

from collections import Counter

from nightschool.config.curate import CurateSettings
from nightschool.config.expectations import Expectations
from nightschool.curation.caps import drop_over_caps
from nightschool.curation.duplicates import drop_copies
from nightschool.curation.outputs import write_dropped, write_split
from nightschool.curation.pool import Pool
from nightschool.curation.references import drop_bad_references
from nightschool.curation.review import announce_drops, require_splits
from nightschool.data.expectations import validate
from nightschool.errors import InputError
from nightschool.manifest import write_manifest
from nightschool.progress import say
from nightschool.workspace import Workspace

SPLITS = ("train", "dev", "gate", "test", "benchmark")


def run(workspace: Workspace, curate: CurateSettings, expectations: Expectations) -> None:
    pool = Pool(workspace.artifacts("ingest") / "problems.parquet", curate.splits)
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
