"""The interval of a ratio of two sums over problems, such as a loss per byte."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, stdev

from scipy.special import stdtrit


def ratio_interval(
    amounts: Sequence[float], sizes: Sequence[float], alpha: float = 0.025
) -> tuple[float, float] | None:
    """The interval of sum(amounts) / sum(sizes), by the delta method with Student's t.

    Each end is wrong with the chance `alpha`. A single problem has no interval.
    """
    if (count := len(amounts)) < 2:
        return None
    ratio = sum(amounts) / sum(sizes)
    residuals = [amount - ratio * size for amount, size in zip(amounts, sizes, strict=True)]
    radius = float(stdtrit(count - 1, 1 - alpha)) * stdev(residuals) / sqrt(count) / fmean(sizes)
    return ratio - radius, ratio + radius
