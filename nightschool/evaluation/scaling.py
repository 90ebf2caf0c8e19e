"""What more tokens buy: pass@k, majority vote, and thinking again."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from nightschool.config.sampling import EvaluateSettings
from nightschool.core.hashing import unit_interval
from nightschool.core.stats import mean_interval, pass_at_k
from nightschool.evaluation.evaluate import as_answer, examine
from nightschool.evaluation.scores import Answer, rounded
from nightschool.grading.voting import ballots, majority_at_k
from nightschool.rollouts.policy import Policy, graded
from nightschool.types.problem import Problem

AGAIN = "{question}\n\nYour previous answer was: {answer}\nSolve the problem again."

Curve = dict[str, dict[str, Any]]
"""By k, or by round: `accuracy`, `ci95`, and the `mean_tokens` spent on a problem in all."""


def scaling_curves(
    solver: Policy, problems: Sequence[Problem], settings: EvaluateSettings, seed: int
) -> dict[str, Any]:
    """Empty when the settings ask for nothing."""
    by_hash = sorted(problems, key=lambda problem: unit_interval("scaling", problem.id))
    chosen = by_hash[: settings.scaling.problems]
    curves: dict[str, Curve] = {}
    if settings.scaling.samples > 1:
        curves |= _sampled_curves(solver, chosen, settings, seed)
    if settings.scaling.rounds > 1:
        curves["rounds"] = _rounds_curve(solver, chosen, settings, seed)
    return {"n": len(chosen), **curves} if curves else {}


def _sampled_curves(
    solver: Policy, problems: Sequence[Problem], settings: EvaluateSettings, seed: int
) -> dict[str, Curve]:
    n = settings.scaling.samples
    decoding = settings.model_copy(update={"temperature": settings.scaling.temperature})
    attempts = solver.attempt(problems, decoding, seed, lenient=True, samples=n)
    groups = [[as_answer(attempt, "test") for attempt in group] for group in attempts]
    correct = [[answer["correct"] for answer in group] for group in groups]
    votes = [
        ballots(problem, [answer["extracted"] for answer in group])
        for problem, group in zip(problems, groups, strict=True)
    ]
    tokens = fmean(answer["tokens"] for group in groups for answer in group)

    ks = sorted({2**power for power in range(n.bit_length())} | {n})
    passes, majorities = {}, {}
    for k in ks:
        passes[str(k)] = _point([pass_at_k(n, sum(each), k) for each in correct], k * tokens)
        polls = zip(votes, correct, strict=True)
        majorities[str(k)] = _point([majority_at_k(*poll, k) for poll in polls], k * tokens)
    return {"pass_at_k": passes, "majority_at_k": majorities}


def _rounds_curve(
    solver: Policy, problems: Sequence[Problem], settings: EvaluateSettings, seed: int
) -> Curve:
    answers = examine(solver, problems, "test", settings, seed)
    curve, spent = {}, 0.0
    for number in range(1, settings.scaling.rounds + 1):
        if number > 1:
            samples = solver.draw([asked_again(answer) for answer in answers], settings, seed)
            attempts = graded(problems, samples, lenient=True)
            answers = [as_answer(attempt, "test") for (attempt,) in attempts]
        spent += fmean(answer["tokens"] for answer in answers)
        curve[str(number)] = _point([answer["correct"] for answer in answers], spent)
    return curve


def _point(chances: Sequence[float], tokens: float) -> dict[str, Any]:
    return {
        "accuracy": round(fmean(chances), 4),
        "ci95": rounded(mean_interval(chances)),
        "mean_tokens": round(tokens, 2),
    }


def asked_again(previous: Answer) -> str:
    """The question with the final answer last given, and none of the reasoning behind it."""
    return AGAIN.format(question=previous["question"], answer=previous["extracted"] or "none")
