"""How well a confidence tells right answers from wrong: ranking, calibration and abstention."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from statistics import fmean
from typing import Any

import numpy as np
from scipy.optimize import minimize

from nightschool.core.stats import Platt, mean_interval, wilson_interval
from nightschool.evaluation.scores import rounded

BINS = 10

Judged = Sequence[tuple[float, bool]]
"""Each answer's confidence, and whether it is right."""


def auroc(judged: Judged) -> float | None:
    """The chance that a right answer outranks a wrong one. None unless there are both."""
    right_above = wrong = 0
    wins = 0.0
    for _, tied in _from_the_top(judged):
        own_wrong = tied.count(False)
        wins += own_wrong * (right_above + sum(tied) / 2)
        right_above, wrong = right_above + sum(tied), wrong + own_wrong
    return wins / (right_above * wrong) if right_above and wrong else None


def calibration(judged: Judged) -> dict[str, Any]:
    """AUROC, the Brier score, and the expected calibration error with its bins of equal width."""
    bins, error = [], 0.0
    for _, group in groupby(sorted(judged), lambda each: min(int(BINS * each[0]), BINS - 1)):
        confidences, rights = zip(*group, strict=True)
        error += abs(sum(rights) - sum(confidences)) / len(judged)
        bins.append(
            {
                "n": len(rights),
                "confidence": round(fmean(confidences), 4),
                "right": round(fmean(rights), 4),
                "ci95": rounded(wilson_interval(sum(rights), len(rights))),
            }
        )
    ranking = auroc(judged)
    return {
        "auroc": ranking and round(ranking, 4),
        "brier": round(fmean((confidence - right) ** 2 for confidence, right in judged), 4),
        "ece": round(error, 4),
        "bins": bins,
    }


def coverage_curve(judged: Judged) -> list[dict[str, Any]]:
    """The share right among the most confident tenth, fifth and so on. Ties count by their mean."""
    chances = [fmean(tied) for _, tied in _from_the_top(judged) for _ in tied]
    counts = sorted({-(-len(chances) * tenths // 10) for tenths in range(1, 11)})
    return [
        {
            "coverage": round(count / len(chances), 4),
            "right": round(fmean(chances[:count]), 4),
            "ci95": rounded(mean_interval(chances[:count])),
        }
        for count in counts
    ]


def threshold_for(judged: Judged, precision: float) -> float | None:
    """The lowest confidence from which that share of the answers is right, if there is one."""
    found, right, total = None, 0, 0
    for confidence, tied in _from_the_top(judged):
        right, total = right + sum(tied), total + len(tied)
        if right / total >= precision:
            found = confidence
    return found


def fit_platt(judged: Judged) -> Platt:
    """Platt scaling. Its smoothed targets keep the fit finite where the scores separate the two.

    The slope is positive, so the order of the answers stays as it was.
    """
    right = sum(each for _, each in judged)
    targets = {True: (right + 1) / (right + 2), False: 1 / (len(judged) - right + 2)}
    x, y = np.array([(Platt.log_odds(score), targets[each]) for score, each in judged]).T

    def cross_entropy(line: Any) -> Any:
        logits = line[0] * x + line[1]
        return np.mean(np.logaddexp(0, logits) - y * logits)

    slope, shift = minimize(cross_entropy, [1.0, 0.0], bounds=[(0.01, None), (None, None)]).x
    return Platt(round(float(slope), 4), round(float(shift), 4))


def _from_the_top(judged: Judged) -> Iterator[tuple[float, list[bool]]]:
    for confidence, tied in groupby(sorted(judged, reverse=True), itemgetter(0)):
        yield confidence, [right for _, right in tied]
