"""Estimates and 95% intervals. In each, the unit is the problem and never the sample."""

from collections.abc import Sequence
from math import comb, log, sqrt, tanh
from statistics import NormalDist
from typing import NamedTuple

Z = NormalDist().inv_cdf(0.975)


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """Wilson's score interval, which stays honest near 0 and 1."""
    centre = (correct + Z**2 / 2) / (total + Z**2)
    radius = Z * sqrt(correct * (total - correct) / total + Z**2 / 4) / (total + Z**2)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def score_interval(scores: Sequence[float]) -> tuple[float, float]:
    """`mean_interval` for scores that may lie beyond 0 and 1, as an episode's may."""
    low, high = min(0.0, *scores), max(1.0, *scores)
    start, end = mean_interval([(each - low) / (high - low) for each in scores])
    return low + start * (high - low), low + end * (high - low)


def mean_interval(chances: Sequence[float]) -> tuple[float, float]:
    """The interval of a mean over problems of a number from 0 to 1, such as a pass rate.

    About two problems are added at each end, so that on zeros and ones it is Agresti and Coull's.
    """
    total = len(chances) + Z**2
    centre = (sum(chances) + Z**2 / 2) / total
    variance = (sum(chance**2 for chance in chances) + Z**2 / 2) / total - centre**2
    radius = Z * sqrt(variance / total)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The chance that at least one of k samples is right, estimated without bias from more."""
    return 1 - comb(samples - correct, k) / comb(samples, k)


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


def powers_of_two(most: int) -> list[int]:
    """1, 2, 4 and so on up to `most`, and `most` itself."""
    return sorted({2**power for power in range(most.bit_length())} | {most})


def sigmoid(log_odds: float) -> float:
    return (1 + tanh(log_odds / 2)) / 2  # Unlike exp, tanh cannot overflow.


class Platt(NamedTuple):
    """Platt scaling: a line in the log-odds, which turns a score into a calibrated probability."""

    slope: float
    shift: float

    def __call__(self, score: float) -> float:
        return sigmoid(self.slope * self.log_odds(score) + self.shift)

    @staticmethod
    def log_odds(score: float) -> float:
        """The score is drawn in by a thousandth, so that 0 and 1 stay finite."""
        return log((score + 0.001) / (1.001 - score))
