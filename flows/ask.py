"""Asking a model one question, or every question in a file."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from nightschool.config.settings import Settings, read_settings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.batches import batches
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.images import UnusableImage
from nightschool.core.spool import Spool
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.questions import Question, question_files, read_questions
from nightschool.grading.graders import Graders
from nightschool.release.gate.prompts import accepting
from nightschool.rollouts.episodes import to_grade, verdicts_on
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile, Policy, open_policy
from nightschool.rollouts.search.plan import SearchPlan
from nightschool.rollouts.search.strategies import Searcher
from nightschool.rollouts.search.verifier import Verifier
from nightschool.types.message import Image, Message
from nightschool.types.problem import Problem
from nightschool.types.trajectory import UNGRADED, Trajectory
from nightschool.types.verdict import Verdict

from .references import ResolvedModel, last_made, open_reference
from .references.read_only import read_only
from .references.search import planned_search

BATCHES_AT_ONCE = 8
"""How many of the engine's batches are sampled before their answers are given out."""


@dataclass(frozen=True, kw_only=True)
class _Searched:
    confidence: float | None = None
    """After a search, the calibrated probability that the response is right."""
    abstained: bool | None = None
    """After a search, whether the confidence is below the threshold that was set on dev."""

    def as_json(self) -> dict[str, Any]:
        """The fields, of which those two come last, and only after a search."""
        fields = asdict(self)
        searched = {name: fields.pop(name) for name in ("confidence", "abstained")}
        return fields if self.confidence is None else fields | searched


@dataclass(frozen=True)
class Reply(_Searched):
    """A model's reply to one question."""

    model: str
    response: str
    finish: Literal["stop", "length"]


@dataclass(frozen=True)
class Answer(_Searched):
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
    *,
    search: bool = False,
    images: Sequence[str] = (),
) -> Reply:
    """Ask any model reference, by default the last model made. `system` follows its own."""
    settings = read_settings(workspace.params)
    if not question.strip():
        raise InputError('The question is empty. Give one, as in `nightschool ask "What is 2+3?"`.')
    shown = [_stored(workspace, settings, (cwd or workspace.root) / each) for each in images]
    asked = Message.of("user", [*shown, question]) if shown else Message("user", question)
    problem = _with_system(Problem(asked.content, "", images=asked.images), system)
    with ExitStack() as stack:
        asker = _open(stack, workspace, settings, model, cwd, [problem], search=search)
        resolved = asker.resolved
        ((trajectory, judged),) = asker.replies(
            [asker.plan.posed(problem) if asker.plan else problem]
        )
    if fault := _unanswered(trajectory, resolved.name):
        raise InputError(f"{fault} Shorten the question.")
    if trajectory.finish == "length":
        limits = "evaluate.max_tokens" + (" or prompt.tools.calls" if resolved.prompt.tools else "")
        console.print(f"The answer was cut off by {limits}, or by the model's context.")
    return Reply(resolved.name, trajectory.text, _finish(trajectory), **judged)


def ask_file(
    workspace: Workspace,
    file: str,
    model: str | None = None,
    system: str = "",
    *,
    source: str | None = None,
    column: str | None = None,
    cwd: Path | None = None,
    search: bool = False,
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
        asker = _open(stack, workspace, settings, model, cwd, problems, search=search)
        share = 1 / (BATCHES_AT_ONCE * settings.runtime.batch_size)
        for batch in batches(questions, lambda _: share):
            posed = [_posed(each, system, settings, asker.resolved, asker.policy) for each in batch]
            yield from _answers(posed, asker)


@dataclass(frozen=True)
class _Asker:
    resolved: ResolvedModel
    policy: Policy[Any]
    graders: Graders
    max_tokens: int
    plan: SearchPlan | None = None
    searcher: Searcher | None = None

    def replies(self, problems: Sequence[Problem]) -> list[tuple[Trajectory, dict[str, Any]]]:
        """Each greedy reply, or the one that the search finds with its confidence."""
        policy, plan = self.policy, self.plan
        if plan and self.searcher:
            found = self.searcher.run(policy.engine, policy.renderer, problems, plan.strategy)
            return [(each.trajectory, plan.judge(each.score)) for each in found]
        greedy = Decoding(max_tokens=self.max_tokens, temperature=0.0)
        return [
            (each, {}) for (each,) in policy.sample(problems, greedy, seed=0, graders=self.graders)
        ]


def _open(
    stack: ExitStack,
    workspace: Workspace,
    settings: Settings,
    reference: str | None,
    cwd: Path | None,
    problems: Iterable[Problem],
    *,
    search: bool,
) -> _Asker:
    reference = reference or last_made(workspace)
    resolved = stack.enter_context(open_reference(workspace, settings, reference, cwd))
    console.print(f"Asking the {printable(reference)} model.", style="dim")
    planned = planned_search(workspace, resolved) if search else None
    max_tokens = planned.plan.settings.max_tokens if planned else settings.evaluate.max_tokens
    model = resolved.model
    if isinstance(model, GgufFile):
        model = resolved.sized_for(list(problems), max_tokens)
    policy = stack.enter_context(open_policy(workspace, model, resolved.prompt, settings.runtime))
    graders = stack.enter_context(open_graders(workspace, settings.runtime))
    if not planned:
        return _Asker(resolved, policy, graders, max_tokens)
    plan, verifier = planned.plan, Verifier(planned.scorer, settings.runtime, workspace.samples)
    searcher = Searcher(verifier, graders, plan.settings, plan.seed)
    return _Asker(resolved, policy, graders, max_tokens, plan, searcher)


def _stored(workspace: Workspace, settings: Settings, file: Path) -> Image:
    try:
        return Image(workspace.images.put(file.read_bytes(), settings.data.limits.image_megapixels))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Correct --image.") from None
    except UnusableImage as fault:
        raise InputError(f"The image {file} {fault}.") from None


def _questions(
    workspace: Workspace,
    settings: Settings,
    file: str,
    cwd: Path,
    source: str | None,
    column: str | None,
) -> Generator[Question]:
    asked = file, cwd, source, column, workspace.images
    for origin in question_files(workspace.root, settings.data, *asked):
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


def _answers(rows: Sequence[Question], asker: _Asker) -> Generator[Answer]:
    replies = asker.replies([row.problem for row in rows if row.problem])
    verdicts = _verdicts([trajectory for trajectory, _ in replies], asker.graders)
    outcomes = zip(replies, verdicts, strict=True)
    for file, line, own_id, problem, error in rows:
        if problem is None:
            yield Answer(file, line, own_id, error=error)
            continue
        (trajectory, judged), verdict = next(outcomes)
        if fault := _unanswered(trajectory, asker.resolved.name):
            yield Answer(file, line, own_id, problem.question, error=fault)
            continue
        yield Answer(
            file,
            line,
            own_id,
            problem.question,
            response=trajectory.shown,
            extracted=verdict.extracted,
            finish=_finish(trajectory),
            reference=problem.answer or None,
            correct=verdict.correct if problem.labelled and not verdict.failed else None,
            reason=verdict.reason if problem.labelled else None,
            **judged,
        )


def _verdicts(trajectories: Sequence[Trajectory], graders: Graders) -> list[Verdict]:
    """Each one's lenient verdict. Without a reference, its answer is only extracted."""
    labelled = [(each.problem, to_grade(each)) for each in trajectories if each.problem.labelled]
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


def _with_system(problem: Problem, system: str) -> Problem:
    if not system:
        return problem
    return replace(problem, history=(Message("system", system), *problem.history))
