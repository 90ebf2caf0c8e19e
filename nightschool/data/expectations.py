"""Checking a stage's table against the built-in suite and the user's."""

from collections.abc import Mapping

import pyarrow as pa

from nightschool.config.expectations import FILE, Expectations
from nightschool.data.data_docs import write_data_docs
from nightschool.data.findings import Finding, examine
from nightschool.data.suites import BUILT_IN, Suite
from nightschool.errors import InputError
from nightschool.progress import say
from nightschool.workspace import Workspace

EXAMPLES_IN_MESSAGE = 3


def validate(
    workspace: Workspace, stage: str, suite: Suite, table: pa.Table, expectations: Expectations
) -> None:
    """Write the Data Docs among the stage's outputs, or raise and leave them as its evidence."""
    own = getattr(expectations, suite)
    findings = examine(table, [*BUILT_IN[suite], *own])
    for finding in findings:
        if not finding.passed and not finding.fatal:
            say(f"Warning: {_describe(finding)}")

    failures = [finding for finding in findings if finding.fatal]
    if not failures:
        write_data_docs(workspace.output(stage), suite, len(table), findings)
        return
    page = write_data_docs(workspace.evidence(stage), suite, len(table), findings)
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
