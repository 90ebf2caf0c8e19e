"""Rewards, and the RL methods that turn a group's rewards into advantages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from nightschool.engines.engine import Sample
from nightschool.grading.verdict import Verdict


def reward(sample: Sample, verdict: Verdict, format_reward: float) -> float | None:
    """None when the grader could not decide, which is no evidence for or against the rollout."""
    if verdict.failed:
        return None
    if sample.finish != "stop":
        return 0.0
    return verdict.score + format_reward * (verdict.extracted is not None)


def centred(rewards: Sequence[float]) -> list[float]:
    mean = fmean(rewards)
    return [value - mean for value in rewards]


def standardised(rewards: Sequence[float]) -> list[float]:
    spread = stdev(rewards)
    return [value / spread for value in centred(rewards)]


@dataclass(frozen=True)
class Method:
    baseline: Callable[[Sequence[float]], list[float]]
    loss_type: str
    """TRL's name for the way that the tokens' losses are averaged."""

    def advantages(self, rewards: Sequence[float | None]) -> list[float]:
        """Exactly zero for a rollout without a reward, and for a group whose rewards are equal."""
        known = [value for value in rewards if value is not None]
        if len(set(known)) < 2:
            return [0.0] * len(rewards)
        advantages = iter(self.baseline(known))
        return [0.0 if value is None else next(advantages) for value in rewards]


METHODS = {
    "grpo": Method(standardised, loss_type="grpo"),
    "dr_grpo": Method(centred, loss_type="dr_grpo"),
}
