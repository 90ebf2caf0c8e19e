"""`compare`, `sweep` and `ask`, with results that a caller unpickles without a heavy import."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from nightschool.core.console import console
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from .results import Answer, Comparison, Reply, Sweep


def compare(
    workspace: Workspace, models: Sequence[str], split: str, cwd: Path, speed: bool = False
) -> Comparison:
    _silence_libraries()
    from ..compare import compare_models

    comparison = Comparison(compare_models(workspace, models, split, cwd, speed=speed).as_json())
    for warning in comparison.warnings:
        console.print(f"warning: {printable(warning)}")
    return comparison


def sweep(workspace: Workspace, grid: Mapping[str, Sequence[object]], model: str | None) -> Sweep:
    from ..sweep.run import run_sweep

    return Sweep(run_sweep(workspace, grid, model).as_json())


def ask(
    workspace: Workspace,
    question: str,
    model: str | None,
    system: str,
    cwd: Path,
    search: bool,
    images: list[str],
) -> Reply:
    _silence_libraries()
    from ..ask import ask_question

    reply = ask_question(workspace, question, model, system, cwd, search=search, images=images)
    return Reply(reply.as_json())


def ask_rows(
    workspace: Workspace,
    file: str,
    model: str | None,
    system: str,
    source: str | None,
    column: str | None,
    cwd: Path,
    search: bool,
) -> list[Answer]:
    _silence_libraries()
    from ..ask import ask_file

    answers = ask_file(
        workspace, file, model, system, source=source, column=column, cwd=cwd, search=search
    )
    return [Answer(answer.as_json()) for answer in answers]


def _silence_libraries() -> None:
    """Turn off the bars and warnings of loading a model. These are read at import."""
    os.environ.setdefault("TQDM_DISABLE", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
