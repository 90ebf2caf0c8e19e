"""Checking a stage's table against the built-in suite and the user's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import pyarrow as pa
from pydantic import JsonValue

from nightschool.config.expectations import FILE, Expectation, Expectations
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import count_rows
from nightschool.data.validation.data_docs import write_data_docs
from nightschool.data.validation.great_expectations import Finding, examine
from nightschool.data.validation.row_groups import examine_file

Suite = Literal["problems", "difficulty", "traces"]


def _each(column: str, must: str, description: str, **kwargs: JsonValue) -> Expectation:
    return Expectation(
        type=f"expect_column_values_to_{must}",
        kwargs={"column": column, **kwargs},
        description=description,
    )


def _filled(*columns: str) -> list[Expectation]:
    # Both rules are needed, as match_regex skips nulls.
    return [
        rule
        for column in columns
        for rule in (
            _each(column, "not_be_null", f"No {column} is missing"),
            _each(column, "match_regex", f"No {column} is blank", regex=r"\S"),
        )
    ]


_ONE_ROW_EACH = _each("id", "be_unique", "No problem occurs twice")
_LABELLED: JsonValue = {
    "type": "comparison",
    "column": {"name": "labelled"},
    "operator": "==",
    "parameter": True,
}

BUILT_IN: dict[Suite, list[Expectation]] = {
    "problems": [
        *_filled("id", "question", "grader"),
        _each("answer", "not_be_null", "No answer is missing"),
        _each("answer", "match_regex", "No answer is blank", regex=r"\S", row_condition=_LABELLED),
        _ONE_ROW_EACH,
    ],
    "difficulty": [
        *_filled("id", "route"),
        _ONE_ROW_EACH,
        _each("route", "be_in_set", "Each route is known", value_set=["easy", "learnable", "hard"]),
        _each("pass_rate", "be_between", "A pass rate is a share", min_value=0, max_value=1),
        _each("correct", "be_between", "No count is negative", min_value=0),
        Expectation(
            type="expect_column_pair_values_a_to_be_greater_than_b",
            kwargs={"column_A": "samples", "column_B": "correct", "or_equal": True},
            description="No more samples are right than were drawn",
        ),
    ],
    "traces": [
        *_filled("id", "question", "answer", "response", "origin"),
        _ONE_ROW_EACH,
        _each("origin", "be_in_set", "Each origin is known", value_set=["solution", "teacher"]),
    ],
}


EXAMPLES_IN_MESSAGE = 3


def validate(
    workspace: Workspace,
    stage: str,
    suite: Suite,
    table: pa.Table | Path,
    expectations: Expectations,
) -> None:
    """Check a table or a Parquet file, and write the Data Docs among the stage's outputs.

    If a critical rule fails, write them among the stage's logs instead, and raise InputError.
    """
    own = getattr(expectations, suite)
    rules = [*BUILT_IN[suite], *own]
    if isinstance(table, Path):
        findings, rows = examine_file(table, rules), count_rows(table)
    else:
        findings, rows = examine(table, rules), len(table)
    for finding in findings:
        if not finding.passed and not finding.fatal:
            say(f"Warning: {_describe(finding)}")

    failures = [finding for finding in findings if finding.fatal]
    if not failures:
        write_data_docs(workspace.output(stage), suite, rows, findings)
        return
    page = write_data_docs(workspace.evidence(stage), suite, rows, findings)
    theirs = any(failure.rule in own for failure in failures)
    cure = f"Correct the data, or the rule in {FILE}." if theirs else "Correct the data."
    lines = [
        f"The {suite} table failed {len(failures)} of its {len(findings)} expectations.",
        *(f"- {_describe(failure)}" for failure in failures),
        f"{cure} The Data Docs are in {page.relative_to(workspace.root)}.",
    ]
    raise InputError("\n".join(lines))


def _describe(finding: Finding) -> str:
    if finding.misuse:
        return f"{finding.sentence} cannot be applied: {finding.observed}"
    columns = [value for name, value in finding.rule.kwargs.items() if name.startswith("column")]
    tested = [
        str(name) for each in columns for name in (each if isinstance(each, list) else [each])
    ]
    examples = (f"    {_example(row, tested)}" for row in finding.examples[:EXAMPLES_IN_MESSAGE])
    return "\n".join([f"{finding.title} ({finding.rule.type}): {finding.observed}", *examples])


def _example(row: Mapping[str, str], tested: list[str]) -> str:
    place = f"{row['file']}, line {row['line']}" if "file" in row else f"id {row['id']}"
    shown = [name for name in dict.fromkeys([*tested, "question"]) if name in row]
    return f"{place}: " + ", ".join(f"{name} {row[name]!r}" for name in shown)
