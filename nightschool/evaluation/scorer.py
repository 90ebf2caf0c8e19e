"""Measuring a scorer on labelled responses to prompts that it was not trained on."""

from collections.abc import Iterable, Sequence
from math import comb
from statistics import fmean
from typing import Any

from nightschool.core.batches import batches
from nightschool.core.stats import mean_interval, pass_at_k, powers_of_two
from nightschool.evaluation.confidence import Judged, calibration
from nightschool.evaluation.scores import rounded
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.types.steps import LabelledGroup

RESPONSES_AT_ONCE = 1024


def measure_scorer(verifier: Verifier, groups: Iterable[LabelledGroup]) -> dict[str, Any] | None:
    """Its calibration, and the share right of its best of k beside that of the best there is."""
    judged: list[Judged] = []
    for batch in batches(groups, lambda group: len(group.responses) / RESPONSES_AT_ONCE):
        scores = iter(verifier([Response(g.messages, r.text) for g in batch for r in g.responses]))
        judged += ([(next(scores).whole, r.right) for r in g.responses] for g in batch)
    if not judged:
        return None

    def point(k: int) -> dict[str, Any]:
        chances = [best_of_k(each, min(k, len(each))) for each in judged]
        any_right = (pass_at_k(len(e), sum(r for _, r in e), min(k, len(e))) for e in judged)
        return {
            "right": round(fmean(chances), 4),
            "ci95": rounded(mean_interval(chances)),
            "pass_at_k": round(fmean(any_right), 4),
        }

    every = [each for group in judged for each in group]
    curve = {str(k): point(k) for k in powers_of_two(max(map(len, judged)))}
    return {
        "prompts": len(judged),
        "responses": len(every),
        **calibration(every),
        "best_of_k": curve,
    }


def best_of_k(judged: Sequence[tuple[float, bool]], k: int) -> float:
    """The chance that the highest scored of k samples is right, over every choice of k of them."""
    scores = sorted(score for score, _ in judged)
    right = {s: fmean(r for score, r in judged if score == s) for s in set(scores)}
    # The sample with `below` others under it is the best in C(below, k - 1) of the choices.
    weighted = (comb(below, k - 1) * right[score] for below, score in enumerate(scores))
    return sum(weighted) / comb(len(scores), k)
