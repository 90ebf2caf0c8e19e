"""Dropping the held-out problems that an earlier release was trained on, and their rewordings."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from nightschool.config.stages.curate import CurateSettings
from nightschool.config.stages.data import UNLABELLED
from nightschool.core.spool import Spool
from nightschool.data.curation.dedup import drop_copies
from nightschool.data.curation.table import CurationTable, Reason
from nightschool.data.tables import INGESTED, PROBLEMS, stream_rows, write_rows
from nightschool.grading.graders import Graders
from nightschool.types.problem import DEMONSTRATIONS

Row = Mapping[str, Any]


def drop_trained(
    table: CurationTable, trained: Path, curate: CurateSettings, graders: Graders, scratch: Path
) -> list[str]:
    """Drop the copies of `trained` from dev, gate and test, and return warnings.

    Call it after `drop_copies`, which has cleared the problems that are still in train.
    """
    rows = table.remaining()
    places = dict(zip(rows, table.read(rows, ["id", "split"]), strict=True))
    in_train = {each["id"] for each in places.values() if each["split"] == "train"}
    former = Spool(scratch, (row for row in stream_rows(trained) if row["id"] not in in_train))
    if not former:
        return []
    held_out = [row for row in rows if places[row]["split"] != "train"]

    def compared(role: str, candidates: list[int]) -> Iterator[Row]:
        """What curation would drop if the former problems had this role, and the others `test`."""
        ours = (_ingested(row, "test") for row in table.read(candidates, PROBLEMS.names))
        write_rows(file, chain(ours, (_ingested(row, role) for row in former)), INGESTED)
        both = CurationTable(file, curate.splits)
        drop_copies(both, curate, graders)
        return (row for batch in both.dropped() for row in batch.to_pylist())

    file = scratch / "ancestors.parquet"
    copies = _ids(compared("benchmark", held_out), "id", "test", "benchmark")
    # A training row is also dropped for what its earlier turns answer, or if it has no label. It
    # then names only one match, so this is repeated until there are no more.
    while True:
        left = [row for row in held_out if places[row]["id"] not in copies]
        if not (more := _ids(compared("train", left), "matched_id", "train", "test")):
            break
        copies |= more
    file.unlink()

    in_benchmarks = 0
    for row in held_out:
        if places[row]["id"] not in copies:
            continue
        if places[row]["split"] == "benchmark":  # It stays whole, to compare with published scores.
            in_benchmarks += 1
        else:
            table.drop(row, Reason.TRAINED, "an earlier release was trained on it, or on a copy")
    warning = (
        f"An earlier release was trained on {in_benchmarks:,} of the benchmark problems, which "
        "inflates the scores of a model that goes on from it. Set model.start=base to forget them."
    )
    return [warning] if in_benchmarks else []


def _ids(dropped: Iterable[Row], column: str, split: str, matched_split: str) -> set[str]:
    return {
        r[column] for r in dropped if (r["split"], r["matched_split"]) == (split, matched_split)
    }


def _ingested(row: Row, role: str) -> Row:
    # A former problem's own grader may be gone, and a copy is one whatever its answer.
    grader = DEMONSTRATIONS if row["grader"] == DEMONSTRATIONS else "exact"
    role = role if row["answer"] else f"{UNLABELLED} {role}"
    return {**row, "grader": grader, "role": role, "cap": None, "file": "", "line": 0}
