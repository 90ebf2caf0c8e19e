"""Asking a model one question, or every question in a file."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from nightschool.config.settings import Settings, read_settings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.batches import batches
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.spool import Spool
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.questions import Question, question_files, read_questions
from nightschool.grading.graders import Graders
from nightschool.release.gate.prompts import accepting
from nightschool.rollouts.episodes import verdicts_on
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile, Policy, open_policy
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.trajectory import UNGRADED, Trajectory
from nightschool.types.verdict import Verdict

from .references import ResolvedModel, last_made, open_reference
from .references.read_only import read_only

BATCHES_AT_ONCE = 8
"""How many of the engine's batches are sampled before their answers are given out."""


@dataclass(frozen=True)
class Reply:
    """A model's greedy reply to one question."""

    model: str
    response: str
    finish: Literal["stop", "length"]


@dataclass(frozen=True)
class Answer:
    """What became of one row of a file. It has either a `response` or an `error`."""

    file: str
    line: int
    """The row's first line in a text file or a sheet. In other formats its position, from 1."""
    id: str | None = None
    """The row's own `id`, if it has such a column."""
    question: str | None = None
    """The last user turn, as the model was asked it."""
    response: str | None = None
    extracted: str | None = None
    """The answer that the grader found in the response."""
    finish: Literal["stop", "length"] | None = None
    reference: str | None = None
    correct: bool | None = None
    """None if the row has no reference, or if the grader could not decide."""
    reason: str | None = None
    """The grader's reason, if the row has a reference."""
    error: str | None = None


def ask_question(
    workspace: Workspace,
    question: str,
    model: str | None = None,
    system: str = "",
    cwd: Path | None = None,
) -> Reply:
    """Ask any model reference, by default the last model made. `system` follows its own."""
    settings = read_settings(workspace.params)
    if not question.strip():
        raise InputError('The question is empty. Give one, as in `nightschool ask "What is 2+3?"`.')
    problem = _with_system(Problem(question, ""), system)
    with ExitStack() as stack:
        resolved, policy = _open(stack, workspace, settings, model, cwd, [problem])
        ((trajectory,),) = policy.sample([problem], _greedy(settings), seed=0)
    if fault := _unanswered(trajectory, resolved.name):
        raise InputError(f"{fault} Shorten the question.")
    if trajectory.finish == "length":
        limits = "evaluate.max_tokens" + (" or prompt.tools.calls" if resolved.prompt.tools else "")
        console.print(f"The answer was cut off by {limits}, or by the model's context.")
    return Reply(resolved.name, trajectory.text, _finish(trajectory))


def ask_file(
    workspace: Workspace,
    file: str,
    model: str | None = None,
    system: str = "",
    *,
    source: str | None = None,
    column: str | None = None,
    cwd: Path | None = None,
) -> Generator[Answer]:
    """Yield an `Answer` for every row, in the file's order. The model is open until the last.

    `source` names the entry of `data.sources` whose way of posing questions applies, and `column`
    the questions' column. Relative paths start at `cwd`, or else at the workspace.
    """
    settings = read_settings(workspace.params)
    with ExitStack() as stack:
        # The whole file is read first, so that a fault in it costs no sampling.
        questions: Spool[Question] = Spool(
            stack.enter_context(read_only(workspace)).scratch(),
            _questions(workspace, settings, file, cwd or workspace.root, source, column),
        )
        if not questions:
            raise InputError(f"{file} has no rows. Put questions in it.")
        problems = (_with_system(each.problem, system) for each in questions if each.problem)
        resolved, policy = _open(stack, workspace, settings, model, cwd, problems)
        graders = stack.enter_context(open_graders(workspace, settings.runtime))
        share = 1 / (BATCHES_AT_ONCE * settings.runtime.batch_size)
        for batch in batches(questions, lambda _: share):
            posed = [_posed(each, system, settings, resolved, policy) for each in batch]
            yield from _answers(posed, settings, resolved, policy, graders)


def _open(
    stack: ExitStack,
    workspace: Workspace,
    settings: Settings,
    reference: str | None,
    cwd: Path | None,
    problems: Iterable[Problem],
) -> tuple[ResolvedModel, Policy[Any]]:
    reference = reference or last_made(workspace)
    resolved = stack.enter_context(open_reference(workspace, settings, reference, cwd))
    console.print(f"Asking the {printable(reference)} model.", style="dim")
    model = resolved.model
    if isinstance(model, GgufFile):
        model = resolved.sized_for(list(problems), settings.evaluate.max_tokens)
    policy = open_policy(workspace, model, resolved.prompt, settings.runtime)
    return resolved, stack.enter_context(policy)


def _questions(
    workspace: Workspace,
    settings: Settings,
    file: str,
    cwd: Path,
    source: str | None,
    column: str | None,
) -> Generator[Question]:
    for origin in question_files(workspace.root, settings.data, file, cwd, source, column):
        notes: list[str] = []
        yield from read_questions(origin, settings.data, notes)
        for note in notes:
            console.print(printable(f"{origin.address}: {note}"))


def _posed(
    row: Question, system: str, settings: Settings, resolved: ResolvedModel, policy: Policy[Any]
) -> Question:
    """The row as this model is asked it, or with the error of a template that refuses it."""
    if row.problem is None:
        return row
    problem = _with_system(row.problem, system)
    if resolved.prompt.answer != settings.prompt.answer:
        problem = accepting(problem, resolved.prompt.answer)
    try:
        policy.renderer.request(problem.messages)
    except InputError as error:
        return row._replace(problem=None, error=str(error))
    return row._replace(problem=problem)


def _answers(
    rows: Sequence[Question],
    settings: Settings,
    resolved: ResolvedModel,
    policy: Policy[Any],
    graders: Graders,
) -> Generator[Answer]:
    problems = [row.problem for row in rows if row.problem]
    trajectories = [each for (each,) in policy.sample(problems, _greedy(settings), seed=0)]
    outcomes = zip(trajectories, _verdicts(trajectories, graders), strict=True)
    for file, line, own_id, problem, error in rows:
        if problem is None:
            yield Answer(file, line, own_id, error=error)
            continue
        trajectory, verdict = next(outcomes)
        if fault := _unanswered(trajectory, resolved.name):
            yield Answer(file, line, own_id, problem.question, error=fault)
            continue
        yield Answer(
            file,
            line,
            own_id,
            problem.question,
            response=trajectory.text,
            extracted=verdict.extracted,
            finish=_finish(trajectory),
            reference=problem.answer or None,
            correct=verdict.correct if problem.labelled and not verdict.failed else None,
            reason=verdict.reason if problem.labelled else None,
        )


def _verdicts(trajectories: Sequence[Trajectory], graders: Graders) -> list[Verdict]:
    """Each one's lenient verdict. Without a reference, its answer is only extracted."""
    labelled = [(each.problem, each.text) for each in trajectories if each.problem.labelled]
    scored = verdicts_on(labelled, graders, lenient=True)
    verdicts, fault = [], None
    for each in trajectories:
        if each.problem.labelled:
            verdicts.append(next(scored))
            continue
        try:  # The grader itself, since `grade` would go on to ask a judge.
            verdicts.append(graders[each.problem.grader](each.problem, each.text, lenient=True))
        except InputError as error:  # A user's grader may count on a reference.
            verdicts.append(UNGRADED)
            fault = str(error)
    if fault:
        console.print(printable(f"warning: some rows have no extracted answer. {fault}"))
    return verdicts


def _unanswered(trajectory: Trajectory, model: str) -> str | None:
    if trajectory.prompt_too_long:
        return (
            f"The prompt has {len(trajectory.prompt):,} tokens, which leaves the {model} model no "
            "room in its context to answer."
        )
    if trajectory.finish == "refused":
        return f"The server of {model} refused the prompt, which may be too long for it."
    return None


def _finish(trajectory: Trajectory) -> Literal["stop", "length"]:
    return "stop" if trajectory.finish == "stop" else "length"


def _greedy(settings: Settings) -> Decoding:
    return Decoding(max_tokens=settings.evaluate.max_tokens, temperature=0.0)


def _with_system(problem: Problem, system: str) -> Problem:
    if not system:
        return problem
    return replace(problem, history=(Message("system", system), *problem.history))
