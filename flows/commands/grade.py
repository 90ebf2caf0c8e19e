"""`nightschool grade`: see what a grader makes of some responses."""

import json
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from nightschool.config.graders import CHOICES
from nightschool.config.judge import Judging
from nightschool.config.settings import read_section
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.data.ingest.responses import read_responses
from nightschool.grading.context import here
from nightschool.grading.registry import find_grader, grade_all
from nightschool.grading.sandbox.run import require_sandbox
from nightschool.grading.sql.database import read_schema


def grade(
    file: Annotated[Path, typer.Argument(help="JSON Lines, each with an answer and a response.")],
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Also accept an answer outside a box or a code block.")
    ] = False,
    grader: Annotated[str, typer.Option(metavar="NAME", help=f"The grader, {CHOICES}.")] = "math",
    database: Annotated[
        Path | None, typer.Option(help="For the sql grader: the SQLite file to run queries on.")
    ] = None,
    unsafe_no_sandbox: Annotated[
        bool,
        typer.Option(
            "--unsafe-no-sandbox",
            help="For the code grader: let programs read, change and send whatever you can.",
        ),
    ] = False,
    judge: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="For the judge: its model, if not the workspace's."),
    ] = None,
    rubric: Annotated[
        bool, typer.Option("--rubric", help="For the judge: answers are criteria.")
    ] = False,
) -> None:
    """Grade responses against their reference answers, and print each verdict as a line of JSON."""
    grader = grader.removeprefix("./")
    find_grader(grader)
    settings = _settings(grader, database, unsafe_no_sandbox) | _judging(grader, judge, rubric)
    rows = read_responses(file, grader, settings)
    problems, responses = [row[0] for row in rows], [row[1] for row in rows]
    correct = failed = 0
    with _as_in_a_stage(grader):
        for verdict in grade_all(problems, responses, lenient=lenient):
            correct += verdict.correct
            failed += verdict.failed
            shown = {"correct": verdict.correct, "extracted": verdict.extracted}
            partial = {"score": round(verdict.score, 4)} if 0 < verdict.score < 1 else {}
            print(json.dumps(shown | {"reason": verdict.reason} | partial))
    undecided = f"; the grader could not decide {failed}" if failed else ""
    console.print(f"{correct} of {len(rows)} correct{undecided}")


def _settings(grader: str, database: Path | None, unsafe_no_sandbox: bool) -> dict[str, object]:
    """What a source would give the grader, checked before any verdict is printed."""
    if (grader == "sql") != (database is not None):
        raise InputError("--grader sql and --database FILE go together. Give both, or neither.")
    if database:
        read_schema(database.absolute(), str(database))
        return {"database": str(database.absolute())}
    if unsafe_no_sandbox:
        return {"sandbox": {"unsafe_no_sandbox": True}}
    if grader == "code":
        require_sandbox()
    return {}


def _judging(grader: str, model: str | None, rubric: bool) -> dict[str, object]:
    """With the model, the prompt and the budget of the workspace's first such source, if any."""
    if grader != "judge":
        if model or rubric:
            raise InputError("--judge and --rubric have no effect without --grader judge. Add it.")
        return {}
    against, params = "rubric" if rubric else "reference", here().params
    sources = read_section(params, "data").data.sources if params.is_file() else []
    judges = [source.judge for source in sources if source.judge.model]
    settings: dict[str, object] = {"against": against}
    if alike := [each for each in judges if each.against == against]:
        settings = alike[0].model_dump(include=set(Judging.model_fields))
    elif judges:
        settings |= judges[0].model_dump(include={"model"})
    if model:
        settings["model"] = str(Path(model).absolute()) if Path(model).is_dir() else model
    if "model" not in settings:
        raise InputError("No source here has a judge. Name a model with --judge.")
    criteria = alike[0].criteria if alike else []
    return {"judge": settings} | ({"criteria": criteria} if rubric else {})


@contextmanager
def _as_in_a_stage(grader: str) -> Iterator[None]:
    """At the workspace's root. Without one, a judge's cache and lock file are not left behind."""
    homeless = grader == "judge" and not here().params.is_file()
    with TemporaryDirectory() as scratch, chdir(scratch if homeless else here().root):
        yield
