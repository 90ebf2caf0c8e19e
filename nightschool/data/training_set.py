"""Which training problems are trained on: all, or in a warm start the new and some of the old."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from nightschool.core.hashing import digest, unit_interval
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, row_problem, stream_rows
from nightschool.models.warm_start import Start
from nightschool.types.problem import ENVIRONMENT, Problem

TRAINED_PROBLEMS = pa.schema([*PROBLEMS, ("version", pa.string()), ("learnt", pa.bool_())])
"""Each problem that a release or any before it was trained on, without its worked solution.

`version` is its `problem_version`. `learnt` is false if training has since restarted from the base
model without it.
"""

_VERSIONED = ("id", "answer", "solution")


def problem_version(row: Mapping[str, Any]) -> str:
    """A hash of what a problem teaches, so that a corrected answer or environment is new."""
    rules = json.loads(row["extra"]).get(ENVIRONMENT) if ENVIRONMENT in row["extra"] else None
    return digest(*(row[name] for name in _VERSIONED), *filter(None, [rules]))[:16]


def learnt_versions(trained: Path) -> set[str]:
    return {row["version"] for row in stream_rows(trained, ["version", "learnt"]) if row["learnt"]}


def train_versions(workspace: Workspace) -> dict[str, str]:
    """The version of each problem of the train split, by id."""
    rows = stream_rows(workspace.split("train"), (*_VERSIONED, "extra"))
    return {row["id"]: problem_version(row) for row in rows}


def replayed(learnt: Iterable[str], share: float, salt: str) -> set[str]:
    """That share of the versions, rounded up. Another `salt` draws others."""
    ranked = sorted(learnt, key=lambda version: unit_interval("replay", salt, version))
    return set(ranked[: math.ceil(round(share * len(ranked), 6))])


@dataclass(frozen=True)
class TrainingSet:
    workspace: Workspace
    left_out: frozenset[str] = frozenset()
    """The ids of the old problems that are not replayed."""
    share: float = 1.0
    """The share of the train split that remains."""

    @classmethod
    def of(cls, workspace: Workspace, start: Start | None) -> Self:
        if not start:
            return cls(workspace)
        learnt = learnt_versions(start.trained_table(workspace))
        resting = learnt - replayed(learnt, start.replay, start.trained)
        versions = train_versions(workspace)
        left_out = frozenset(problem for problem in versions if versions[problem] in resting)
        return cls(workspace, left_out, 1 - len(left_out) / len(versions))

    def __contains__(self, problem_id: object) -> bool:
        return problem_id not in self.left_out

    def problems(self) -> Iterator[Problem]:
        return map(row_problem, self._rows(self.workspace.split("train")))

    def among(self, problems: Sequence[Problem], least: int) -> Iterator[Problem]:
        """Those of `problems` that are in this set, and as many others as make `least` in all."""
        short = least - sum(problem.id in self for problem in problems) if self.left_out else 0
        for problem in problems:
            if problem.id in self or (short := short - 1) >= 0:
                yield problem

    def traces(self) -> Iterator[dict[str, Any]]:
        return self._rows(self.workspace.traces)

    def count_traces(self) -> int:
        return sum(1 for _ in self._rows(self.workspace.traces, ["id"]))

    def _rows(self, table: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
        """The table's rows in this set, or all of them if a stage would otherwise have none."""
        has_any = any(row["id"] in self for row in stream_rows(table, ["id"]))
        return (row for row in stream_rows(table, columns) if row["id"] in self or not has_any)
