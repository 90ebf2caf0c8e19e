"""95% intervals for accuracies, and for the difference between two on the same problems."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """Wilson's score interval, which stays honest near 0 and 1."""
    centre = (correct + Z**2 / 2) / (total + Z**2)
    radius = Z * sqrt(correct * (total - correct) / total + Z**2 / 4) / (total + Z**2)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def gain_interval(
    before: Sequence[bool], after: Sequence[bool], z: float = Z
) -> tuple[float, float]:
    """Bonett and Price's interval: Wald's for paired outcomes, with one more pair won and lost."""
    pairs = list(zip(before, after, strict=True))
    won = pairs.count((False, True)) + 1
    lost = pairs.count((True, False)) + 1
    total = len(pairs) + 2
    centre = (won - lost) / total
    radius = z * sqrt(won + lost - (won - lost) ** 2 / total) / total
    return max(-1.0, centre - radius), min(1.0, centre + radius)
