"""`nightschool show`."""

from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

from typer import Argument, Option

from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.stages import MODELS, STAGES
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.types.measure import LOSS
from nightschool.types.message import as_transcript

from ..terminal import named_stages, print_scores, results

_PROBLEM = ("question", "answer", "solution", "source")
_TABLES: dict[str, dict[str, tuple[str, ...]]] = {
    "ingest": {"problems": _PROBLEM, "set_aside": ()},
    "curate": {"train": _PROBLEM, "dropped": ()},
    "difficulty": {"difficulty": ("question", "correct", "samples", "route")},
    "synthesize": {"traces": ("question", "answer", "response", "origin")},
    "prefer": {"pairs": ()},
    "evaluate": {"answers": ("question", "answer", "response", "verdict")},
}
"""For each stage, the tables to show and their columns. No columns means all of them."""

_VARIED_BY = ("route", "correct", "origin", "reason", "source")
_ROWS_TO_CHOOSE_FROM = 2000


def show(
    stage: Annotated[str, Argument(help="A stage, or `base`.")],
    rows: Annotated[int, Option(min=0, help="How many rows of each table.")] = 4,
) -> None:
    """Print a stage's counts, and some of its rows or samples."""
    workspace = Workspace.find()
    for name in named_stages(["evaluate@base" if stage == "base" else stage], STAGES):
        if not (workspace.artifacts(name) / "manifest.json").exists():
            raise InputError(f"{name} has no outputs yet. Make them with `nightschool run {name}`.")
        _show_unless_damaged(workspace, name, rows)
        if (
            name in MODELS
            and (workspace.artifacts(f"evaluate@{name}") / "answers.parquet").exists()
        ):
            results.print()
            _show_unless_damaged(workspace, f"evaluate@{name}", rows)


def _show_unless_damaged(workspace: Workspace, stage: str, count: int) -> None:
    try:
        _show(workspace, stage, count)
    except (KeyError, OSError, ValueError) as error:  # Arrow raises the last two.
        raise InputError(
            f"The outputs of {stage} cannot be read ({type(error).__name__}: {error}). If they are "
            f"damaged, `nightschool run {stage}` restores them, or makes them again."
        ) from None


def _show(workspace: Workspace, stage: str, count: int) -> None:
    folder = workspace.artifacts(stage)
    manifest = read_manifest(folder)
    counts = [f"{name.replace('_', ' ')} {n:,}" for name, n in manifest["counts"].items()]
    results.print(f"{stage}: {', '.join(counts) or 'disabled'}", style="bold")
    history = manifest.get("history", [])
    for record in [*history[:1], *history[1:][-1:], *manifest.get("candidates", [])]:
        figures = ", ".join(f"{name} {_brief(value)}" for name, value in record.items())
        results.print(f"  {figures}", soft_wrap=True)
    for warning in manifest.get("warnings", []):
        results.print(f"  warning: {warning}", soft_wrap=True)
    if stage == "report":
        print_scores(workspace)
    for table, columns in _TABLES.get(stage.partition("@")[0], {}).items():
        for found in islice(_rows(folder / f"{table}.parquet"), count):
            results.print(f"\n{table.replace('_', ' ')}", style="dim")
            row = _with_conversation(workspace, table, found)
            for name in columns or row:
                if row[name] not in (None, ""):
                    value = indent(printable(str(row[name])), " " * 12).lstrip()
                    results.print(f"  {name:<9} {value}", soft_wrap=True)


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

    from nightschool.data.tables import row_problem, trace_messages

    if table == "traces":
        return {**row, "question": as_transcript(trace_messages(row))}
    problems = [row] if "extra" in row else []
    split = workspace.split(row.get("split") or "train")
    if table in ("difficulty", "answers") and split.exists():
        problems = pq.read_table(split, filters=[("id", "=", row["id"])]).to_pylist()
    if problems:
        return {**row, "question": as_transcript(row_problem(problems[0]).messages)}
    return {"question": None, **row} if table == "difficulty" else row


def _rows(path: Path) -> Iterator[Mapping[str, Any]]:
    """The table's rows, alternating by kind, so that a few show both right and wrong."""
    import pyarrow.parquet as pq

    if not path.exists():
        return
    batches = islice(pq.ParquetFile(path).iter_batches(_ROWS_TO_CHOOSE_FROM), 1)
    rows = [row for batch in batches for row in batch.to_pylist()]
    if path.stem == "answers":
        rows = [row | {"verdict": _verdict(row)} for row in rows]

    kinds: dict[object, list[Mapping[str, Any]]] = {}
    for row in rows:
        kinds.setdefault(next((row[key] for key in _VARIED_BY if key in row), None), []).append(row)
    for turn in zip_longest(*kinds.values()):
        yield from filter(None, turn)
