"""The Parquet tables that stages hand to each other, each with an explicit schema."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.core.errors import InputError
from nightschool.types.message import Message
from nightschool.types.problem import Problem

PROBLEMS = pa.schema(
    [
        ("id", pa.string()),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("solution", pa.string()),
        ("source", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("grader", pa.string()),
        ("extra", pa.string()),
    ]
)
"""`extra` is a JSON object. It also holds a conversation's earlier messages, under `_HISTORY`."""

_HISTORY = "history"

INGESTED = pa.schema(
    [
        *PROBLEMS,
        ("role", pa.string()),
        ("cap", pa.int64()),
        ("file", pa.string()),
        ("line", pa.int64()),
    ]
)
"""A problem, its source's role and cap, and where it was read. Curation drops those four."""

DIFFICULTY = pa.schema(
    [
        ("id", pa.string()),
        ("samples", pa.int64()),
        ("correct", pa.int64()),
        ("pass_rate", pa.float64()),
        ("route", pa.string()),
    ]
)
"""`route` is easy, learnable or hard. `pass_rate` is null where nothing was measured."""

TRACES = pa.schema(
    [
        ("id", pa.string()),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("response", pa.string()),
        ("origin", pa.string()),
    ]
)
"""One right chain of thought per problem. `origin` is solution or teacher."""

ANSWERS = pa.schema(
    [
        ("id", pa.string()),
        ("split", pa.string()),
        ("source", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("response", pa.string()),
        ("extracted", pa.string()),
        ("reason", pa.string()),
        ("correct", pa.bool_()),
        ("grader_failed", pa.bool_()),
        ("formatted", pa.bool_()),
        ("truncated", pa.bool_()),
        ("tokens", pa.int64()),
        ("calls", pa.int64()),
    ]
)
"""A model's response to a test or benchmark problem, graded leniently."""


def problem_row(problem: Problem) -> dict[str, Any]:
    extra = dict(problem.extra)
    if _HISTORY in extra:
        raise ValueError(f"The key {_HISTORY!r} of a problem's `extra` is reserved.")
    if problem.history:
        extra[_HISTORY] = [asdict(message) for message in problem.history]
    return {
        "id": problem.id,
        "question": problem.question,
        "answer": problem.answer,
        "solution": problem.solution,
        "source": problem.source,
        "tags": list(problem.tags),
        "grader": problem.grader,
        "extra": json.dumps(extra, sort_keys=True) if extra else "{}",
    }


def row_problem(row: Mapping[str, Any]) -> Problem:
    extra = json.loads(row["extra"])
    history = tuple(Message(**message) for message in extra.pop(_HISTORY, ()))
    return Problem(
        question=row["question"],
        answer=row["answer"],
        solution=row["solution"],
        source=row["source"],
        tags=tuple(row["tags"]),
        grader=row["grader"],
        extra=extra,
        history=history,
    )


def sole_question(problem: Problem) -> str:
    """The question, for a table of training rows that has no column for earlier messages."""
    if problem.history:
        raise InputError(
            f"Problem {problem.id} is a conversation, and traces and preference pairs hold one "
            "question each. Remove the problem, or its earlier messages."
        )
    return problem.question


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]], schema: pa.Schema) -> None:
    pq.write_table(pa.Table.from_pylist(list(rows), schema), path)


def read_rows(path: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = pq.read_table(path).to_pylist()
    return rows


def read_problems(path: Path) -> list[Problem]:
    return [row_problem(row) for row in read_rows(path)]
