"""Trying candidate models on dev, and choosing among them."""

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
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.policy import BasePolicy, Policy
from nightschool.types.problem import Problem

_ROUNDING = 1e-9
"""So that a candidate exactly at the margin is within it."""


@dataclass(frozen=True)
class Trial:
    name: str
    dev_accuracy: float
    mean_tokens: float
    bytes: int


@dataclass(frozen=True)
class DevEvaluation:
    """Keeps no engine, so each one's memory is free for the next candidate."""

    workspace: Workspace
    settings: Choosing
    prompt: PromptSettings
    runtime: RuntimeSettings

    @cached_property
    def problems(self) -> list[Problem]:
        return read_problems(self.workspace.split("dev"))

    def model(self, name: str, checkpoint: Checkpoint) -> Trial:
        solver = Policy(self.workspace, checkpoint, self.prompt, self.runtime)
        return self.trial(name, checkpoint.size(), solver)

    def trial(self, name: str, size: int, solver: BasePolicy[Any]) -> Trial:
        greedy = Decoding(temperature=0.0, max_tokens=self.settings.max_tokens)
        attempts = [each for (each,) in solver.attempt(self.problems, greedy, 0, lenient=True)]
        accuracy = fmean(attempt.verdict.correct for attempt in attempts)
        length = fmean(attempt.sample.length for attempt in attempts)
        say(f"{name}: {accuracy:.1%} on dev, in {length:.1f} tokens.")
        return Trial(name, accuracy, length, size)


def briefest(trials: Sequence[Trial], margin: float) -> Trial:
    """Of those within `margin` of the most accurate. Among equals, the first."""
    good = _reaching(trials, max(each.dev_accuracy for each in trials) - margin)
    return min(good, key=lambda each: (each.mean_tokens, -each.dev_accuracy))


def smallest(trials: Sequence[Trial], original: Trial, margin: float) -> Trial:
    """Of those within `margin` of the original, or else of the most accurate."""
    good = _reaching(trials, original.dev_accuracy - margin)
    if not good:
        say(f"None is within the margin of the {original.name} model, so the most accurate stays.")
        good = _reaching(trials, max(each.dev_accuracy for each in trials))
    return min(good, key=lambda each: (each.bytes, -each.dev_accuracy))


def as_records(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    return [asdict(each) for each in trials]


def _reaching(trials: Sequence[Trial], accuracy: float) -> list[Trial]:
    return [each for each in trials if each.dev_accuracy >= accuracy - _ROUNDING]
