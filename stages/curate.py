"""Deduplicate, decontaminate, split and label the problems, then check them and their graders."""

from collections import Counter
from functools import partial

from nightschool.config.expectations import Expectations
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.curate import CurateSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.curation.ancestors import drop_trained
from nightschool.data.curation.audit import audit_graders
from nightschool.data.curation.dedup import drop_copies
from nightschool.data.curation.filters import (
    announce_drops,
    drop_bad_references,
    drop_over_caps,
    label_or_drop,
    require_splits,
)
from nightschool.data.curation.image_copies import drop_image_copies
from nightschool.data.curation.table import CurationTable, write_dropped, write_split
from nightschool.data.validation.validate import validate
from nightschool.models.warm_start import Start
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.labelling import teacher_labels

SPLITS = ("train", "dev", "gate", "test", "benchmark")


def run(
    workspace: Workspace,
    curate: CurateSettings,
    expectations: Expectations,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    images, ingested = workspace.ingested_images, workspace.artifacts("ingest") / "problems.parquet"
    by_image = curate.split_by_image and images.folder.exists()
    table = CurationTable(ingested, curate.splits, by_image=by_image)
    with open_graders(workspace, runtime) as graders:

        def decontaminate() -> list[str]:
            drop_copies(table, curate, graders)
            if not start:
                return []
            trained = start.trained_table(workspace)
            return drop_trained(table, trained, curate, graders, workspace.scratch())

        drop_bad_references(table, graders, table.remaining())
        if by_image:
            drop_image_copies(table, images)
        warnings = decontaminate()
        drop_over_caps(table, curate.splits)
        # A teacher is asked last, so that it is not paid for rows that would be dropped.
        unlabelled = table.unlabelled()
        if model_labelled := label_or_drop(
            table, partial(teacher_labels, workspace, runtime, graders)
        ):
            say(f"{model_labelled:,} problems are now model-labelled.")
            drop_bad_references(table, graders, unlabelled)
            warnings = decontaminate()
        announce_drops(table)

        kept = table.kept()
        sizes = Counter(kept["split"].to_pylist())
        try:
            require_splits(table, sizes, curate.splits)
            validate(workspace, "curate", "problems", kept, expectations)
        except InputError:
            if table.reasons():
                write_dropped(workspace.evidence("curate"), table)
                say("The dropped problems are listed in logs/curate/dropped.parquet")
            raise
        audit, lax = audit_graders(kept, graders, curate.audit) if curate.audit else ({}, [])
        warnings += lax

    folder = workspace.output("curate")
    for split in SPLITS:
        write_split(workspace.split(split), kept, split)
    write_dropped(folder, table)
    counts = {
        "read": len(table),
        **{s: sizes[s] for s in SPLITS},
        "dropped": len(table) - len(kept),
        **({"model_labelled": model_labelled} if model_labelled else {}),
    }
    write_manifest(folder, counts, dropped=table.reasons(), audit=audit, warnings=warnings)
    for warning in warnings:
        say(f"warning: {warning}")
    say(", ".join(f"{count} {name}" for name, count in counts.items()))
