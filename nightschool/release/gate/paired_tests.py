"""Paired statistical tests on two models' answers to the same problems."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf, sqrt
from statistics import NormalDist, fmean, stdev
from typing import Self

from scipy.special import bdtr, stdtr

from nightschool.core.stats import gain_interval

POWER = 0.8


@dataclass(frozen=True)
class Comparison:
    n: int
    won: int
    """Problems that the candidate has right and the other model has wrong."""
    lost: int
    lowest_gain: float
    """The lower confidence bound on the candidate's gain in accuracy."""

    @classmethod
    def of(cls, other: Sequence[bool], candidate: Sequence[bool], alpha: float) -> Self:
        pairs = list(zip(other, candidate, strict=True))
        lowest, _ = gain_interval(other, candidate, _z(alpha))
        return cls(len(pairs), pairs.count((False, True)), pairs.count((True, False)), lowest)

    @property
    def gain(self) -> float:
        return (self.won - self.lost) / self.n

    @property
    def p_gain(self) -> float:
        """The p-value for a gain, by McNemar's exact test, one-sided."""
        return float(bdtr(self.lost, self.won + self.lost, 0.5))

    @property
    def p_fall(self) -> float:
        """The p-value for a loss, by the same test."""
        return float(bdtr(self.won, self.won + self.lost, 0.5))

    @property
    def least_p(self) -> float:
        """The p-value if every problem on which the two models differ had gone the same way."""
        return float(bdtr(0, self.won + self.lost, 0.5))

    def problems_needed(self, above: float, alpha: float) -> int | None:
        """About how many problems would show, with 80% power, that this gain exceeds `above`.

        Returns None if the observed gain does not exceed it.
        """
        if self.gain <= above:
            return None
        variance = (self.won + self.lost + 2) / (self.n + 2) - self.gain**2
        needed = (_z(alpha) + _z(1 - POWER)) ** 2 * variance / (self.gain - above) ** 2
        # Below this, even winning every problem could be chance.
        fewest = next(n for n in range(1, 2000) if 0.5**n <= alpha)
        problems = max(ceil(needed), fewest, self.n + 1)
        unit: int = 10 ** max(0, len(str(problems)) - 2)
        return ceil(problems / unit) * unit


def holm(p_values: Mapping[str, float], least: Mapping[str, float]) -> dict[str, float]:
    """Holm's adjusted p-values, which bound the chance of any false alarm among the tests.

    `least` has the lowest p-value that each test could have given. By Tarone's argument, a p-value
    is corrected only for the tests that could have given one as low.
    """
    adjusted, highest = {}, 0.0
    remaining = sorted(least.values())
    for name in sorted(p_values, key=p_values.__getitem__):
        family = bisect_right(remaining, p_values[name])
        highest = max(highest, min(1.0, family * p_values[name]))
        adjusted[name] = highest
        remaining.remove(least[name])
    return adjusted


def p_positive(differences: Sequence[float]) -> float:
    """The p-value for a mean above zero, by the one-sided t-test on paired differences.

    It is never below the chance that all have one sign, since a few can be alike by luck.
    """
    count, mean = len(differences), fmean(differences)
    if count > 1 and (spread := stdev(differences)):
        return max(float(stdtr(count - 1, -mean * sqrt(count) / spread)), 0.5**count)
    return 0.5**count if mean > 0 else 1.0


def highest_ratio(other: Sequence[int], candidate: Sequence[int], alpha: float) -> float:
    """An upper confidence bound on mean(candidate) / mean(other), by the delta method."""
    if len(other) < 2 or not any(other):
        return inf
    ratio = fmean(candidate) / fmean(other)
    residuals = [ours - ratio * theirs for theirs, ours in zip(other, candidate, strict=True)]
    return ratio + _z(alpha) * stdev(residuals) / sqrt(len(other)) / fmean(other)


def _z(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha)
