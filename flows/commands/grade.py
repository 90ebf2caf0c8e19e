"""`nightschool grade`: see what a grader makes of some responses."""

import json
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from nightschool.config.graders import CHOICES
from nightschool.config.judge import Judging
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_section
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.responses import read_responses
from nightschool.grading.base import BaseGrader
from nightschool.grading.graders import Graders, grader_class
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
    kind, workspace = grader_class(grader), _workspace()
    settings = _settings(kind, database, unsafe_no_sandbox)
    settings |= _judging(kind, workspace, judge, rubric)
    rows = read_responses(file, grader, settings)
    problems, responses = [row[0] for row in rows], [row[1] for row in rows]
    correct = failed = 0
    # The user's plug-in may open files by paths from the workspace, as it can in a stage.
    with chdir(workspace.root), _graders(kind, workspace) as graders:
        for verdict in graders.grade_all(problems, responses, lenient=lenient):
            correct += verdict.correct
            failed += verdict.failed
            shown = {"correct": verdict.correct, "extracted": verdict.extracted}
            partial = {"score": round(verdict.score, 4)} if 0 < verdict.score < 1 else {}
            print(json.dumps(shown | {"reason": verdict.reason} | partial))
    undecided = f"; the grader could not decide {failed}" if failed else ""
    console.print(f"{correct} of {len(rows)} correct{undecided}")


def _workspace() -> Workspace:
    """The workspace that the command was run in, or else the current folder."""
    with suppress(InputError):
        return Workspace.find()
    return Workspace(Path.cwd())


def _settings(
    kind: type[BaseGrader], database: Path | None, unsafe_no_sandbox: bool
) -> dict[str, object]:
    """What a source would give the grader, checked before any verdict is printed."""
    if kind.needs_database != (database is not None):
        raise InputError("--grader sql and --database FILE go together. Give both, or neither.")
    if database:
        read_schema(database.absolute(), str(database))
        return {"database": str(database.absolute())}
    if unsafe_no_sandbox:
        return {"sandbox": {"unsafe_no_sandbox": True}}
    if kind.runs_code:
        require_sandbox()
    return {}


def _judging(
    kind: type[BaseGrader], workspace: Workspace, model: str | None, rubric: bool
) -> dict[str, object]:
    """The judge's settings: those of the workspace's first judged source, and then the flags."""
    if not kind.needs_judge:
        if model or rubric:
            raise InputError("--judge and --rubric have no effect without --grader judge. Add it.")
        return {}
    against, params = "rubric" if rubric else "reference", workspace.params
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
def _graders(kind: type[BaseGrader], workspace: Workspace) -> Iterator[Graders]:
    if not kind.needs_judge:
        with Graders(workspace.root) as graders:
            yield graders
        return
    # Imported here, so that the other commands and graders do not wait for the engines.
    from nightschool.rollouts.judge_model import open_graders

    with TemporaryDirectory() as scratch:
        if workspace.params.is_file():
            runtime = read_section(workspace.params, "runtime").runtime
        else:  # Outside a workspace, the judge's cache and lock file must not be left behind.
            workspace, runtime = Workspace(Path(scratch)), RuntimeSettings()
        with open_graders(workspace, runtime) as graders:
            yield graders
