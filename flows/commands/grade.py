"""`nightschool grade`: see what a grader makes of some responses."""

import json
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from nightschool.config.base import is_plugin
from nightschool.config.graders import CHOICES
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_section
from nightschool.config.stages.data import Source
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.responses import read_responses
from nightschool.grading.graders import Graders, grader_class
from nightschool.types.problem import Problem

from .grade_settings import GradeOptions, with_labels
from .problem_lines import read_problem_lines


def grade(
    file: Annotated[
        Path,
        typer.Argument(
            help="JSON Lines, each with an answer and a response, or a line of check's with one."
        ),
    ],
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Also accept an answer outside the form asked for.")
    ] = False,
    grader: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The grader, {CHOICES}. Else a line's own, or math."),
    ] = None,
    answer_format: Annotated[
        list[str] | None,
        typer.Option(metavar="FORM", help="boxed, plain or 'Answer: {answer}'. May be repeated."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(help="For the label grader: a label. Repeat it. Else the file's answers."),
    ] = None,
    json_schema: Annotated[
        Path | None, typer.Option(help="For the json grader: a file that holds a JSON Schema.")
    ] = None,
    ndcg_at: Annotated[
        int | None, typer.Option(min=1, help="For the ranking grader: how many items to score.")
    ] = None,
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
    options = GradeOptions(
        grader=grader and grader.removeprefix("./"),
        forms=answer_format or (),
        labels=label or (),
        json_schema=json_schema,
        ndcg_at=ndcg_at,
        database=database,
        unsafe_no_sandbox=unsafe_no_sandbox,
        judge=judge,
        rubric=rubric,
    )
    workspace = _workspace()
    with _rereadable(file) as path:
        problems, responses = _read(path, options, workspace)
    correct = failed = 0
    # The user's plug-in may open files by paths from the workspace, as it can in a stage.
    with chdir(workspace.root), _graders(problems, workspace) as graders:
        for verdict in graders.grade_all(problems, responses, lenient=lenient):
            correct += verdict.correct
            failed += verdict.failed
            shown = {"correct": verdict.correct, "extracted": verdict.extracted}
            partial = {"score": round(verdict.score, 4)} if 0 < verdict.score < 1 else {}
            print(json.dumps(shown | {"reason": verdict.reason} | partial))
    undecided = f"; the grader could not decide {failed}" if failed else ""
    console.print(f"{correct} of {len(problems)} correct{undecided}")


def _workspace() -> Workspace:
    """The workspace that the command was run in, or else the current folder."""
    with suppress(InputError):
        return Workspace.find()
    return Workspace(Path.cwd())


def _read(
    path: Path, options: GradeOptions, workspace: Workspace
) -> tuple[list[Problem], list[str]]:
    if rows := read_problem_lines(path, options.grader):
        problems = [problem for problem, _ in rows]
        names = {problem.grader for problem in problems}
        problems = list(options.applied(problems, _sources(workspace, names, options)))
    else:
        name = options.grader or "math"
        extra = options.extra(name, _sources(workspace, {name}, options), {})
        rows = read_responses(path, name, extra)
        problems = [problem for problem, _ in rows]
    return with_labels(problems), [response for _, response in rows]


def _sources(workspace: Workspace, graders: set[str], options: GradeOptions) -> Sequence[Source]:
    """The workspace's sources, if a judge or a plug-in must be found among them."""
    wanted = any(
        grader_class(name).needs_judge or (is_plugin(name) and not options.grader)
        for name in graders
    )
    params = workspace.params
    return read_section(params, "data").data.sources if wanted and params.is_file() else []


@contextmanager
def _rereadable(file: Path) -> Iterator[Path]:
    """The file, or a copy of what a pipe gives."""
    if not file.is_fifo():
        yield file
        return
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, file.name)
        copy.write_bytes(file.read_bytes())
        yield copy


@contextmanager
def _graders(problems: Sequence[Problem], workspace: Workspace) -> Iterator[Graders]:
    if not any(grader_class(problem.grader).needs_judge for problem in problems):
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
