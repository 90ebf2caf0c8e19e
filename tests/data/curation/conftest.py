import itertools

import pyarrow.parquet as pq
import pytest

from nightschool.config.expectations import Expectations
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.curate import CurateSettings
from nightschool.core.hashing import file_hash
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import INGESTED, problem_row, write_rows
from nightschool.data.training_set import TRAINED_PROBLEMS
from nightschool.models.warm_start import TRAINED, Start
from nightschool.stages import curate as stage
from nightschool.types.problem import Problem


def ingested_row(question, answer, role="train", *, cap=None, line=1, source=None, **fields):
    source = source or role
    problem = Problem(question, str(answer), source=source, **fields)
    place = {"file": f"data/raw/{source}.jsonl", "line": line}
    return {**problem_row(problem), "role": role, "cap": cap, **place}


class Curated:
    """What one run of the stage left behind."""

    def __init__(self, workspace):
        self.folder = workspace.artifacts("curate")
        self.manifest = read_manifest(self.folder)
        self.dropped = self.rows("dropped")

    def rows(self, name):
        return pq.read_table(self.folder / f"{name}.parquet").to_pylist()

    def questions(self, split):
        return {row["question"] for row in self.rows(split) if row["source"] != "filler"}

    def bytes(self, name):
        return (self.folder / f"{name}.parquet").read_bytes()


@pytest.fixture
def row():
    return ingested_row


@pytest.fixture
def sums():
    """Distinct problems, numbered from `start`."""

    def make(count, role="split", start=0, **fields):
        numbers = range(start, start + count)
        return [ingested_row(f"What is {n} + 1?", n + 1, role, line=n, **fields) for n in numbers]

    return make


@pytest.fixture
def curate(tmp_path):
    """Run the stage in a new workspace. `filler` adds a row to each split that needs one."""
    numbers = itertools.count()

    def run(
        rows, *, filler=True, expectations=None, files=None, runtime=None, trained=(), **settings
    ):
        workspace = Workspace(tmp_path / str(next(numbers)))
        needed = ("train", "dev", "test") if filler else ()
        fill = [ingested_row(f"{role}?", len(role), role, source="filler") for role in needed]
        write_rows(workspace.output("ingest") / "problems.parquet", [*rows, *fill], INGESTED)
        for name, text in (files or {}).items():
            (workspace.root / name).write_text(text)
        chosen = CurateSettings.model_validate({"audit": 0} | settings)
        start = None
        if trained:
            (table := workspace.starts / "champion" / TRAINED).parent.mkdir(parents=True)
            write_rows(table, trained, TRAINED_PROBLEMS)
            start = Start("champion", file_hash(table))
        stage.run(
            workspace, chosen, expectations or Expectations(), runtime or RuntimeSettings(), start
        )
        return Curated(workspace)

    return run
