"""PODS: training on only the `rl.keep_rollouts` rollouts of a group whose rewards vary most."""

from collections.abc import Sequence
from statistics import pvariance


def most_varied(rewards: Sequence[float], count: int) -> list[int]:
    """The indices of the `count` rewards that together have the greatest variance.

    That subset is always some of the lowest rewards plus some of the highest, so only those
    combinations are tried.
    """
    ranked = sorted(range(len(rewards)), key=rewards.__getitem__)
    if count >= len(ranked):
        return sorted(ranked)
    splits = (ranked[:low] + ranked[len(ranked) - count + low :] for low in range(count + 1))
    return sorted(max(splits, key=lambda places: pvariance([rewards[n] for n in places])))
