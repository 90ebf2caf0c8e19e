"""Evaluating candidate models on the dev split, and choosing among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import Choosing
from nightschool.config.stages.sampling import Decoding
from nightschool.core.console import say
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.engines.choose_engine import EngineReuse
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.held_out_loss import held_out_losses
from nightschool.rollouts.policy import GgufFile, open_policy
from nightschool.rollouts.streaming import Rollouts
from nightschool.types.measure import ACCURACY, Measure, by_measure, problem_measure
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory

_ROUNDING = 1e-9
"""A tolerance for float error, so that a candidate exactly at the margin is within it."""


@dataclass(frozen=True)
class Trial:
    """One candidate's results on the dev split."""

    name: str
    score: float
    mean_tokens: float
    """The mean length of its answers, which is 0 for demonstrations, since none is sampled."""
    bytes: int
    measure: Measure = ACCURACY
    credit: float = 0.0
    """The mean score with partial credit, which must be within a margin as `score` must."""

    @property
    def merit(self) -> float:
        return self.measure.merit(self.score)


@dataclass(frozen=True)
class DevEvaluation:
    """Evaluates candidate models on the dev split, with one of them in memory at a time."""

    workspace: Workspace
    stage: str
    settings: Choosing
    prompt: PromptSettings
    runtime: RuntimeSettings
    graders: Graders
    reuse: EngineReuse | None = None
    """Keeps one engine for candidates of one shape."""

    @cached_property
    def problems(self) -> list[Problem]:
        """The dev problems of the leading measure."""
        return next(iter(by_measure(read_problems(self.workspace.split("dev"))).values()), [])

    def evaluate(self, name: str, model: Checkpoint | GgufFile) -> Trial:
        measure = problem_measure(self.problems[0])
        opening = self.workspace, model, self.prompt, self.runtime
        if not measure.is_share:
            losses = held_out_losses(*opening, self.problems)
            loss = sum(each.nats for each in losses) / sum(each.bytes for each in losses)
            say(f"{name}: a {measure.name} of {measure.text(loss)} on dev.")
            return Trial(name, loss, 0.0, model.size(), measure)

        with open_policy(*opening, self.reuse) as policy:
            rollouts = Rollouts(
                policy=policy,
                graders=self.graders,
                decoding=Decoding(temperature=0.0, max_tokens=self.settings.max_tokens),
                seed=0,
                lenient=True,
                summarize=_figures,
                section=self.stage,
            )
            figures = [each for _, each in rollouts.run(self.problems)]
        share, length, credit = map(fmean, zip(*figures, strict=True))
        say(f"{name}: {share:.1%} {measure.name} on dev, in {length:.1f} tokens.")
        return Trial(name, share, length, model.size(), measure, credit)


def briefest(trials: Sequence[Trial], margin: float) -> Trial:
    """The trial with the fewest tokens among those within `margin` of the best."""
    good = _within(trials, best(trials), margin)
    return min(good, key=lambda each: (each.mean_tokens, -each.merit))


def smallest(trials: Sequence[Trial], original: Trial, margin: float) -> Trial:
    """The smallest trial within `margin` of the original, or the best if none is."""
    good = _within(trials, original, margin)
    if not good:
        say(f"None is within the margin of the {original.name} model, so the best stays.")
        good = _within(trials, best(trials), 0.0)
    return min(good, key=lambda each: (each.bytes, -each.merit))


def as_records(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            each.measure.dev_key: each.score,
            **({"mean_tokens": each.mean_tokens} if each.measure.is_share else {}),
            "bytes": each.bytes,
        }
        for each in trials
    ]


def _figures(group: list[Trajectory]) -> tuple[bool, int, float]:
    (answer,) = group
    return answer.verdict.correct, answer.length, answer.verdict.score


def best(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda each: (each.merit, each.credit))


def _within(trials: Sequence[Trial], other: Trial, margin: float) -> list[Trial]:
    """The trials no more than `margin` behind `other`. For a loss, that is a share of its loss."""
    allowed = margin if other.measure.is_share else margin * other.score
    return [
        each
        for each in trials
        if max(other.merit - each.merit, other.credit - each.credit) <= allowed + _ROUNDING
    ]
