"""Evaluating candidate models on the dev split, and choosing among them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from nightschool.config.compression import Choosing
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.sampling import Decoding
from nightschool.core.console import say
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import GgufFile, open_policy
from nightschool.types.problem import Problem

_ROUNDING = 1e-9
"""A tolerance for float error, so that a candidate exactly at the margin is within it."""


@dataclass(frozen=True)
class Trial:
    """One candidate's results on the dev split."""

    name: str
    dev_accuracy: float
    mean_tokens: float
    bytes: int


@dataclass(frozen=True)
class DevEvaluation:
    """Evaluates candidate models on the dev split, with one of them in memory at a time."""

    workspace: Workspace
    settings: Choosing
    prompt: PromptSettings
    runtime: RuntimeSettings
    graders: Graders

    @cached_property
    def problems(self) -> list[Problem]:
        return read_problems(self.workspace.split("dev"))

    def evaluate(self, name: str, model: Checkpoint | GgufFile) -> Trial:
        greedy = Decoding(temperature=0.0, max_tokens=self.settings.max_tokens)
        with open_policy(self.workspace, model, self.prompt, self.runtime) as policy:
            groups = policy.sample(self.problems, greedy, seed=0)
        trajectories = [each for (each,) in graded(groups, self.graders, lenient=True)]
        accuracy = fmean(each.verdict.correct for each in trajectories)
        length = fmean(each.length for each in trajectories)
        say(f"{name}: {accuracy:.1%} on dev, in {length:.1f} tokens.")
        return Trial(name, accuracy, length, model.size())


def briefest(trials: Sequence[Trial], margin: float) -> Trial:
    """The trial with the fewest tokens among those within `margin` of the most accurate."""
    good = _reaching(trials, max(each.dev_accuracy for each in trials) - margin)
    return min(good, key=lambda each: (each.mean_tokens, -each.dev_accuracy))


def smallest(trials: Sequence[Trial], original: Trial, margin: float) -> Trial:
    """The smallest trial within `margin` of the original, or the most accurate if none is."""
    good = _reaching(trials, original.dev_accuracy - margin)
    if not good:
        say(f"None is within the margin of the {original.name} model, so the most accurate stays.")
        good = _reaching(trials, max(each.dev_accuracy for each in trials))
    return min(good, key=lambda each: (each.bytes, -each.dev_accuracy))


def as_records(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    return [asdict(each) for each in trials]


def _reaching(trials: Sequence[Trial], accuracy: float) -> list[Trial]:
    return [each for each in trials if each.dev_accuracy >= accuracy - _ROUNDING]
