"""How often the gate promotes, in a seeded simulation with its default settings.

Each problem has a difficulty, and a model is right where its skill beats that plus noise of its
own. Two models of one accuracy then disagree on a share of the problems, as two trainings do.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from math import cos, pi, sqrt
from statistics import NormalDist, fmean

import numpy as np

from nightschool.config.nightly import GateSettings
from nightschool.release.gate.rule import GateResult, rule

PROBLEMS, NIGHTS, ACCURACY = 500, 30, 0.5
GATE = GateSettings()
GROUPS = {f"source {number}": range(number, PROBLEMS, 4) for number in range(4)}

Candidates = Callable[[float], tuple[float, float]]
"""Maps the champion's true accuracy to the candidate's accuracy and its relative size."""

SCENARIOS: dict[str, Candidates] = {
    "equal": lambda champion: (ACCURACY, 1),
    "1 point behind the champion": lambda champion: (champion - 0.01, 1),
    "1 point behind the champion, and smaller": lambda champion: (champion - 0.01, 0.8),
    "3 points behind the first": lambda champion: (ACCURACY - 0.03, 1),
    "3 points behind the first, and smaller": lambda champion: (ACCURACY - 0.03, 0.8),
}


class Split:
    def __init__(self, seed: int, disagreement: float) -> None:
        self._random = np.random.default_rng(seed)
        self._difficulty = self._random.standard_normal(PROBLEMS)
        self._shared = cos(pi * disagreement)  # Sheppard's formula, at an accuracy of a half.

    def model(self, accuracy: float) -> GateResult:
        noise = self._random.standard_normal(PROBLEMS)
        needed = sqrt(self._shared) * self._difficulty + sqrt(1 - self._shared) * noise
        correct = (needed < NormalDist().inv_cdf(accuracy)).tolist()
        return GateResult("a model", correct, tokens=[100] * PROBLEMS, bytes=10**9)


def promotion_rate(gain: float, disagreement: float, runs: int) -> float:
    def promoted(split: Split) -> bool:
        champion = split.model(ACCURACY)
        return rule(split.model(ACCURACY + gain), champion, champion, GROUPS, GATE).promote

    return fmean(promoted(Split(seed, disagreement)) for seed in range(runs))


def share_within_margin(candidates: Candidates, disagreement: float, runs: int) -> float:
    def final_accuracy(split: Split) -> float:
        truth = ACCURACY
        champion = best = split.model(truth)
        for _ in range(NIGHTS):
            accuracy, size = candidates(truth)
            candidate = replace(split.model(accuracy), bytes=int(champion.bytes * size))
            if rule(candidate, champion, best, GROUPS, GATE).promote:
                truth, champion = accuracy, candidate
                best = max(candidate, best, key=lambda model: model.accuracy)
        return truth

    floor = ACCURACY - GATE.margin - 1e-9
    return fmean(final_accuracy(Split(seed, disagreement)) >= floor for seed in range(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    figures = {
        f"disagreement {share:.0%}": {
            **{
                f"promoted at +{points}": promotion_rate(points / 100, share, options.runs)
                for points in (0, 2, 5, 10)
            },
            **{
                f"within the margin: {name}": share_within_margin(each, share, options.runs)
                for name, each in SCENARIOS.items()
            },
        }
        for share in (0.1, 0.25)
    }
    if options.json:
        print(json.dumps(figures))
        return
    for heading, shares in figures.items():
        print(heading, *(f"  {name:<62}{share:>7.1%}" for name, share in shares.items()), sep="\n")


if __name__ == "__main__":
    main()
