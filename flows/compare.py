"""Asking several models the same held-out problems, and comparing each with the first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import Settings, read_settings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.spool import Spool
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.data.tables import ANSWERS, stream_problems, write_rows
from nightschool.evaluation.evaluate import answering, evaluate_policy, score_demonstrations
from nightschool.evaluation.scores import Answer, answers_by_measure, gain, score
from nightschool.evaluation.stored_answers import stored_answers, with_text
from nightschool.evaluation.timing import PromptedModel, Timer
from nightschool.grading.graders import Graders
from nightschool.release.gate.prompts import accepting
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile, open_policy
from nightschool.types.measure import figures_by_measure
from nightschool.types.problem import Problem

from .references import ResolvedModel, check_reference, open_reference
from .references.read_only import read_only
from .references.trained_on import trained_on


@dataclass(frozen=True)
class GradedResponse:
    response: str
    extracted: str | None
    """The final answer that the grader found in the response."""
    reason: str | None
    """The grader's reason for its verdict."""


@dataclass(frozen=True)
class Flip:
    """A problem that exactly one of two models got right."""

    id: str
    source: str
    question: str
    answer: str
    model_labelled: bool
    change: Literal["won", "lost"]
    """`won` if the first model was wrong and the other right."""
    first: GradedResponse
    other: GradedResponse


@dataclass(frozen=True)
class Comparison:
    split: str
    models: dict[str, dict[str, Any]]
    """Each reference's figures, as in metrics.json, with `gain_ci95` paired against the first."""
    flipped: dict[str, list[Flip]]
    """For each reference after the first, the problems on which it differs from the first."""
    warnings: list[str]
    """What makes a figure misleading or missing."""
    timing: dict[str, Any] | None = None
    """As in metrics.json, against the first model, if the models were timed."""

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def compare_models(
    workspace: Workspace,
    references: Sequence[str],
    split: str = "dev",
    cwd: Path | None = None,
    *,
    speed: bool = False,
) -> Comparison:
    """Evaluate each model as the evaluate stage does, but with its own prompt.

    It takes no lock, and writes nothing in the workspace but samples. `cwd` is where a relative
    path is looked for first. With `speed`, the models are timed too.
    """
    settings = read_settings(workspace.params)
    _check_arguments(references, split)
    if speed and settings.runtime.ray_address:
        raise InputError(
            "Models cannot be timed against each other on a Ray cluster, whose machines may "
            "differ. Leave out --speed, or run `nightschool set runtime.ray_address=null`."
        )
    with read_only(workspace) as view, open_graders(view, settings.runtime) as graders:
        problems = _problems(view, split)
        for reference in references:  # So that a typo in the last does not waste the others' time.
            check_reference(view, settings, reference, cwd)
        evaluation = _Evaluation(view, settings, graders, problems, split)

        answers, sizes = {}, {}
        warnings: list[str] = []
        for place, reference in enumerate(references):
            # One at a time, since a release or an experiment's model is copied.
            with open_reference(view, settings, reference, cwd) as model:
                answers[reference] = evaluation.answers(model, view.scratch() / f"{place}.parquet")
                sizes[reference] = model.size()
                warnings += evaluation.warnings(model)

        timing = evaluation.timing(references, cwd, warnings) if speed else None
        first = answers[references[0]]
        return Comparison(
            split,
            {name: _figures(answers[name], first) | {"bytes": sizes[name]} for name in references},
            {name: _flips(first, answers[name]) for name in references[1:]},
            warnings,
            timing,
        )


def _check_arguments(references: Sequence[str], split: str) -> None:
    if split not in ("dev", "test"):
        raise InputError(f"Models are compared on dev or test, and not on {split}.")
    if isinstance(references, str) or not references:
        raise InputError("Name the models to compare, as a list such as base and sft.")
    if repeated := [name for name, count in Counter(references).items() if count > 1]:
        raise InputError(f"{repeated[0]} is named twice. Name each model once.")


def _problems(workspace: Workspace, split: str) -> Sequence[Problem]:
    """A copy of the split, which a run may replace meanwhile."""
    if not workspace.split(split).is_file():
        raise InputError(
            f"There are no {split} problems yet. Make them with `nightschool run curate`."
        )
    if not (problems := Spool(workspace.scratch(), stream_problems(workspace.split(split)))):
        raise InputError(
            f"The {split} split is empty. Raise curate.splits.{split}, or add a source with "
            f"`role: {split}`, and run `nightschool run curate`."
        )
    return problems


@dataclass(frozen=True)
class _Evaluation:
    workspace: Workspace
    settings: Settings
    graders: Graders
    problems: Sequence[Problem]
    split: str

    def answers(self, resolved: ResolvedModel, table: Path) -> list[Answer]:
        """The model's graded answers, whose text stays on disk in `table`."""
        settings, problems, prompt = self.settings, self.problems, resolved.prompt
        differs = any(
            getattr(prompt, part) != getattr(settings.prompt, part)
            for part in ("system", "answer", "tools", "template_options")
        )
        say(f"Asking {printable(resolved.name)}{', with its own prompt' if differs else ''}.")
        if prompt.answer != settings.prompt.answer:  # A model answers in the form it was taught.
            accepted = (accepting(problem, prompt.answer) for problem in problems)
            problems = Spool(self.workspace.scratch(), accepted)

        model = resolved.sized_for(problems, settings.evaluate.max_tokens)
        no_loss = _why_no_loss(resolved)
        if no_loss and all(each.is_demonstration for each in problems):
            raise InputError(f"The {self.split} split holds only demonstrations. {no_loss}")
        # Opened first, so that it notices a run that replaces the model while losses are scored.
        with open_policy(self.workspace, model, prompt, settings.runtime) as policy:
            losses = []
            if not (no_loss or isinstance(model, ServedModel)):
                opening = self.workspace, model, prompt, settings.runtime
                losses = score_demonstrations(*opening, problems, self.split)
            rollouts = answering(policy, self.graders, settings.evaluate, settings.seed)
            sampled = evaluate_policy(rollouts, problems, self.split)
            write_rows(table, chain(losses, sampled), ANSWERS)
        return stored_answers(table)

    def timing(
        self, references: Sequence[str], cwd: Path | None, warnings: list[str]
    ) -> dict[str, Any] | None:
        """Time the local models against the first of them, and warn of any that is left out."""
        settings, models = self.settings, {}
        with ExitStack() as stack:
            for name in references:
                resolved = stack.enter_context(open_reference(self.workspace, settings, name, cwd))
                model = resolved.sized_for(self.problems, settings.evaluate.max_tokens)
                if isinstance(model, ServedModel):
                    warnings.append(f"{name} is not timed, since it is behind an endpoint.")
                else:
                    models[name] = PromptedModel(model, resolved.prompt)
            if not models:
                return None
            timer = Timer(self.workspace, settings.evaluate, settings.seed, settings.runtime)
            if not (timing := timer.measured(models, self.problems)):
                warnings.append(
                    f"Nothing is timed: no {self.split} problem has every model's answer."
                )
            return timing

    def warnings(self, model: ResolvedModel) -> Iterator[str]:
        held_out = {problem.id for problem in self.problems}
        if seen := held_out.intersection(trained_on(self.workspace, self.settings, model)):
            yield (
                f"{len(seen):,} of the {len(held_out):,} {self.split} problems were among the "
                f"training problems of {model.name}, so its figures may be too good."
            )
        if (why := _why_no_loss(model)) and any(each.is_demonstration for each in self.problems):
            yield why


def _why_no_loss(resolved: ResolvedModel) -> str | None:
    fault = f"{resolved.name} gets no loss on demonstrations, since"
    if isinstance(resolved.model, ServedModel):
        return f"{fault} an endpoint does not score a given text. Name its weights instead."
    if isinstance(resolved.model, GgufFile):
        try:
            resolved.model.source.weights()
        except InputError:
            return f"{fault} that needs the Hugging Face model that it was made from beside it."
    return None


def _figures(answers: Sequence[Answer], first: Sequence[Answer]) -> dict[str, Any]:
    """The model's figures. A gain is null for a measure that the first model does not have."""
    figures, before, after = score(answers), answers_by_measure(first), answers_by_measure(answers)
    for measure in figures_by_measure(figures):
        part = figures.get(measure.part, figures)
        if answers is first:
            part["gain_ci95"] = [0.0, 0.0]
        else:
            part["gain_ci95"] = gain(before[measure], after[measure]) if measure in before else None
    return figures


def _flips(first: Sequence[Answer], other: Sequence[Answer]) -> list[Flip]:
    graded = ([each for each in rows if each["loss"] is None] for rows in (first, other))
    pairs = [(a, b) for a, b in zip(*graded, strict=True) if a["correct"] != b["correct"]]
    before, after = (with_text([pair[side] for pair in pairs]) for side in (0, 1))
    return [
        Flip(
            **{key: new[key] for key in ("id", "source", "question", "answer", "model_labelled")},
            change="won" if new["correct"] else "lost",
            first=GradedResponse(old["response"], old["extracted"], old["reason"]),
            other=GradedResponse(new["response"], new["extracted"], new["reason"]),
        )
        for old, new in zip(before, after, strict=True)
    ]
