"""GRPO, Dr. GRPO, DAPO, GSPO and NSR: the advantages and the loss of each `rl.method`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from nightschool.config.stages.rl import Filter, RlSettings

Advantages = Callable[[Sequence[float], Sequence[bool]], list[float]]
"""Gives a group's advantages from its rewards and from which of its rollouts are right."""


def is_flat(rewards: Sequence[float]) -> bool:
    """Whether all rewards are equal, apart from rounding in their weighted sums."""
    return max(rewards, default=0.0) - min(rewards, default=0.0) < 1e-9


def centred(rewards: Sequence[float], right: Sequence[bool]) -> list[float]:
    """Dr. GRPO's advantages: each reward minus the group's mean."""
    if is_flat(rewards):
        return [0.0] * len(rewards)
    mean = fmean(rewards)
    return [value - mean for value in rewards]


def standardised(rewards: Sequence[float], right: Sequence[bool]) -> list[float]:
    """GRPO's advantages: each reward minus the group's mean, over its standard deviation."""
    spread = 1.0 if is_flat(rewards) else stdev(rewards)
    return [value / spread for value in centred(rewards, right)]


def mostly_negative(rewards: Sequence[float], right: Sequence[bool]) -> list[float]:
    """NSR's advantages (weighted REINFORCE). With no baseline, equal rewards still train."""
    return [0.1 if each else -1.0 for each in right]


@dataclass(frozen=True)
class Objective:
    advantages: Advantages
    loss: Mapping[str, object]
    """Arguments of TRL's `GRPOConfig`."""
    drops_truncated: bool = False
    """Whether rollouts that were cut off are left out of the loss."""
    filters: bool = False
    """Whether all-right and all-wrong groups are filtered out when `rl.filter` is not set."""


OBJECTIVES = {
    "grpo": Objective(standardised, {"loss_type": "grpo"}),
    "dr_grpo": Objective(centred, {"loss_type": "dr_grpo"}),
    "dapo": Objective(
        standardised,
        {"loss_type": "dapo", "epsilon": 0.2, "epsilon_high": 0.28},
        drops_truncated=True,
        filters=True,
    ),
    "gspo": Objective(
        standardised,
        {
            "loss_type": "grpo",
            "importance_sampling_level": "sequence",
            "epsilon": 3e-4,
            "epsilon_high": 4e-4,
        },
    ),
    "nsr": Objective(mostly_negative, {"loss_type": "grpo"}),
}


def online_filter(settings: RlSettings) -> Filter | None:
    """The filter to apply. DAPO's default keeps groups with both a right and a wrong rollout."""
    if settings.filter or not OBJECTIVES[settings.method].filters:
        return settings.filter
    return Filter(low=1 / settings.rollouts, high=(settings.rollouts - 1) / settings.rollouts)
