"""`nightschool show`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nightschool.core.records import read_manifest
from nightschool.core.stages import MODELS, STAGES
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.types.measure import LOSS
from nightschool.types.message import as_transcript

from ..api.row_filter import RowFilter
from ..api.tables import (
    Table,
    answers_table,
    other_models,
    reading_outputs,
    require_outputs,
    stage_tables,
)
from ..terminal import named_stages, print_scores, results

if TYPE_CHECKING:
    from ..api.search import Matches

_PROBLEM = ("question", "answer", "solution", "source")
_PASS_RATES = ("difficulty", "select")
_COLUMNS = {
    **dict.fromkeys(("problems", "train", "dev", "gate", "test", "benchmark"), _PROBLEM),
    **dict.fromkeys(_PASS_RATES, ("question", "correct", "samples", "route")),
    "traces": ("question", "answer", "response", "origin"),
    "answers": ("question", "answer", "response", "verdict"),
}
"""The columns to show of each table. Of any other table, all are shown."""

_VARIED_BY = ("route", "correct", "origin", "reason", "source")
_ROWS = 4
_ROWS_TO_CHOOSE_FROM = 2000

_VERDICTS = "right or wrong, or one kind of wrong: cut-off, undecided or too-long."
_REASON = "Failures whose group or grader's reason holds this text."


def show(
    stage: Annotated[str, Argument(help="A stage, `base`, `gguf` or a baseline's name.")],
    rows: Annotated[
        int | None, Option(min=0, help=f"How many rows of each table: {_ROWS}, or in JSON all.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Rows of this split, such as dev.")
    ] = None,
    verdict: Annotated[str | None, Option(metavar="NAME", help=_VERDICTS)] = None,
    reason: Annotated[str | None, Option(help=_REASON)] = None,
    tag: Annotated[str | None, Option(metavar="NAME", help="Rows with this tag.")] = None,
    source: Annotated[str | None, Option(metavar="NAME", help="Rows from this source.")] = None,
    text: Annotated[
        str | None, Option(help="Rows whose question, answer or response holds this plain text.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the counts and rows as JSON.")] = False,
) -> None:
    """Print a stage's counts, its failures by reason, and some of its rows or answers."""
    from ..api.search import search, searchable

    workspace, wanted = Workspace.find(), RowFilter(split, verdict, reason, tag, source, text)
    names = ["evaluate@base" if stage == "base" else stage]
    if names[0] not in STAGES and stage in other_models(workspace):
        stages, tables = [], [answers_table(workspace, stage, split)]
    else:
        stages = _with_evaluations(workspace, named_stages(names, STAGES), wanted)
        tables = [table for name in stages for table in stage_tables(workspace, name, split)]

    count = _ROWS if rows is None else rows
    if stages and not (wanted.given or as_json):
        for place, name in enumerate(stages):
            results.print(end="\n" if place else "")
            _show(workspace, name, count)
        return
    found = [search(table, wanted) for table in searchable(stage, tables, wanted)]
    if as_json:
        _print_json(workspace, stages, found, rows)
        return
    for place, matches in enumerate(found):
        results.print(end="\n" if place else "")
        _print_count(matches.table.stage if stages else stage, matches, split)
        _print_matches(workspace, matches, count)


def _with_evaluations(workspace: Workspace, stages: list[str], wanted: RowFilter) -> list[str]:
    """The stages, each followed by its model's evaluation if that has been made."""
    found = []
    for name in stages:
        require_outputs(workspace, name)
        found.append(name)
        if name in MODELS:
            if stage_tables(workspace, f"evaluate@{name}", None):
                found.append(f"evaluate@{name}")
            elif wanted.given and not stage_tables(workspace, name, None):
                answers_table(workspace, name, None)  # It says why there is nothing to search.
    return found


def _show(workspace: Workspace, stage: str, count: int) -> None:
    from ..api.search import search

    with reading_outputs(stage):
        manifest = read_manifest(workspace.artifacts(stage))
        counts = [f"{name.replace('_', ' ')} {n:,}" for name, n in manifest["counts"].items()]
        results.print(f"{stage}: {', '.join(counts) or 'disabled'}", style="bold")
        history = manifest.get("history", [])
        listed = [*manifest.get("rounds", []), *manifest.get("candidates", [])]
        for record in [*history[:1], *history[1:][-1:], *listed]:
            figures = ", ".join(f"{name} {_brief(value)}" for name, value in record.items())
            results.print(f"  {figures}", soft_wrap=True)
        for warning in manifest.get("warnings", []):
            results.print(f"  warning: {printable(warning)}", soft_wrap=True)
        if stage == "report":
            print_scores(workspace)
    for table in stage_tables(workspace, stage, None):
        _print_matches(workspace, search(table, RowFilter()), count)


def _print_count(name: str, matches: "Matches", split: str | None) -> None:
    if matches.table.name == "answers":
        rows = f"{split} answers" if split else "answers"
    else:
        rows = f"rows of {_title(matches.table)}"
    counted = f"{len(matches.places):,} of {matches.total:,} {rows} matched"
    results.print(f"{printable(name)}: {counted}", style="bold", soft_wrap=True)


def _print_matches(workspace: Workspace, matches: "Matches", count: int) -> None:
    table = matches.table
    if failures := matches.failures:
        results.print("\nfailures by reason", style="dim")
        for failure in failures:
            results.print(f"  {failure.count:<9,} {failure.reason}", soft_wrap=True)
    with reading_outputs(table.stage):
        for found in _varied(matches, count):
            results.print(f"\n{_title(table)}", style="dim")
            row = _with_conversation(workspace, table.name, found)
            for name in _COLUMNS.get(table.name, row):
                if row[name] not in (None, ""):
                    value = indent(printable(str(row[name])), " " * 12).lstrip()
                    results.print(f"  {name:<9} {value}", soft_wrap=True)


def _print_json(
    workspace: Workspace, stages: Sequence[str], found: Sequence["Matches"], count: int | None
) -> None:
    """Print one object. Its rows are written as they are read, since they may not fit in memory."""
    counts = {}
    for stage in stages:
        with reading_outputs(stage):
            counts[stage] = read_manifest(workspace.artifacts(stage))["counts"]
    summary = {
        "counts": counts,
        "total": sum(each.total for each in found),
        "matched": sum(len(each.places) for each in found),
        "failures": [{"stage": m.table.stage, **group} for m in found for group in m.failures],
    }
    print(f'{json.dumps(summary).removesuffix("}")}, "rows": [', end="")
    separator = ""
    for matches in found:
        for row, failure in islice(matches.rows(), count):
            origin = {"stage": matches.table.stage, "table": matches.table.name}
            group = {"failure": failure} if matches.table.name == "answers" else {}
            print(separator + json.dumps(origin | row | group), end="")
            separator = ", "
    print("]}")


def _title(table: Table) -> str:
    return table.name.replace("_", " ")


def _brief(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else printable(str(value))


def _verdict(answer: Mapping[str, Any]) -> str:
    if (loss := answer.get("loss")) is not None:
        return f"a {LOSS.name} of {LOSS.text(loss / answer['bytes'])}"
    by_teacher = answer.get("model_labelled")
    words = (
        ("differs from the teacher", "agrees with the teacher")
        if by_teacher
        else ("wrong", "right")
    )
    reason = (
        "the prompt overfills the context" if answer.get("prompt_too_long") else answer["reason"]
    )
    return f"{words[answer['correct']]}: {reason}"


def _with_conversation(
    workspace: Workspace, table: str, row: Mapping[str, Any]
) -> Mapping[str, Any]:
    """The row, with all that the model is shown as its `question`."""
    import pyarrow.parquet as pq

    from nightschool.data.tables import row_problem, trace_episode, trace_messages

    if row.get("episode") or (table == "traces" and trace_episode(row)):
        return row  # Its transcript opens with all that the model was shown.
    if table == "traces":
        return {**row, "question": as_transcript(trace_messages(row))}
    problems = [row] if "extra" in row else []
    split = workspace.split(row.get("split") or "train")
    if table in (*_PASS_RATES, "answers") and split.exists():
        problems = pq.read_table(split, filters=[("id", "=", row["id"])]).to_pylist()
    if problems:
        return {**row, "question": as_transcript(row_problem(problems[0]).messages)}
    return {"question": None, **row} if table in _PASS_RATES else row


def _varied(matches: "Matches", count: int) -> Iterator[Mapping[str, Any]]:
    """Some of the rows, alternating by kind, so that a few show both right and wrong."""
    kinds: dict[object, list[Mapping[str, Any]]] = {}
    for row, _ in islice(matches.rows(), max(count, _ROWS_TO_CHOOSE_FROM)):
        kind = next((row[key] for key in _VARIED_BY if key in row), None)
        verdict = {"verdict": _verdict(row)} if matches.table.name == "answers" else {}
        kinds.setdefault(kind, []).append(row | verdict)
    return islice((row for turn in zip_longest(*kinds.values()) for row in turn if row), count)
