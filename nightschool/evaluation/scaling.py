"""Test-time scaling: pass@k, majority vote, and asking again with the previous answer shown."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from nightschool.config.stages.sampling import EvaluateSettings
from nightschool.core.hashing import unit_interval
from nightschool.core.stats import mean_interval, pass_at_k
from nightschool.evaluation.evaluate import as_answer, evaluate_policy
from nightschool.evaluation.scores import Answer, rounded
from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots, majority_at_k
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import Policy
from nightschool.types.measure import Measure, by_measure, problem_measure
from nightschool.types.problem import Problem

AGAIN = "{question}\n\nYour previous answer was: {answer}\nSolve the problem again."

Curve = dict[str, dict[str, Any]]
"""For each k or round: the score, its `ci95`, and the `mean_tokens` spent on a problem in all."""


def scaling_curves(
    policy: Policy[Any],
    graders: Graders,
    problems: Sequence[Problem],
    settings: EvaluateSettings,
    seed: int,
) -> dict[str, Any]:
    """The curves that the settings ask for, if any, measured on a sample of the problems.

    Only the problems of the leading measure are used, and demonstrations have no curves.
    """
    measure, problems = next(iter(by_measure(problems).items()))
    if not measure.is_share:
        return {}
    by_hash = sorted(problems, key=lambda problem: unit_interval("scaling", problem.id))
    chosen = by_hash[: settings.scaling.problems]
    curves: dict[str, Curve] = {}
    if settings.scaling.samples > 1:
        curves |= _sampled_curves(policy, graders, chosen, settings, seed)
    if settings.scaling.rounds > 1:
        curves["rounds"] = _rounds_curve(policy, graders, chosen, settings, seed)
    return {"n": len(chosen), **curves} if curves else {}


def _sampled_curves(
    policy: Policy[Any],
    graders: Graders,
    problems: Sequence[Problem],
    settings: EvaluateSettings,
    seed: int,
) -> dict[str, Curve]:
    n = settings.scaling.samples
    decoding = settings.model_copy(update={"temperature": settings.scaling.temperature})
    sampled = graded(policy.sample(problems, decoding, seed, samples=n), graders, lenient=True)
    groups = [[as_answer(each, "test", graders) for each in group] for group in sampled]
    correct = [[answer["correct"] for answer in group] for group in groups]
    votes = [
        ballots(problem, [answer["extracted"] for answer in group], graders)
        for problem, group in zip(problems, groups, strict=True)
    ]
    tokens = fmean(answer["tokens"] for group in groups for answer in group)

    ks = sorted({2**power for power in range(n.bit_length())} | {n})
    measure, pass_rates, majorities = problem_measure(problems[0]), {}, {}
    for k in ks:
        passes = [pass_at_k(n, sum(each), k) for each in correct]
        pass_rates[str(k)] = _point(measure, passes, k * tokens)
        polls = zip(votes, correct, strict=True)
        majorities[str(k)] = _point(
            measure, [majority_at_k(*poll, k) for poll in polls], k * tokens
        )
    return {"pass_at_k": pass_rates, "majority_at_k": majorities}


def _rounds_curve(
    policy: Policy[Any],
    graders: Graders,
    problems: Sequence[Problem],
    settings: EvaluateSettings,
    seed: int,
) -> Curve:
    answers = evaluate_policy(policy, graders, problems, "test", settings, seed)
    measure, curve, spent = problem_measure(problems[0]), {}, 0.0
    for number in range(1, settings.scaling.rounds + 1):
        if number > 1:
            pairs = zip(problems, answers, strict=True)
            again = [replace(problem, question=asked_again(answer)) for problem, answer in pairs]
            # Graded against the original problem, since a grader may read the question.
            groups = [
                [replace(trajectory, problem=problem)]
                for problem, (trajectory,) in zip(
                    problems, policy.sample(again, settings, seed), strict=True
                )
            ]
            answers = [
                as_answer(each, "test", graders)
                for (each,) in graded(groups, graders, lenient=True)
            ]
        spent += fmean(answer["tokens"] for answer in answers)
        curve[str(number)] = _point(measure, [answer["correct"] for answer in answers], spent)
    return curve


def _point(measure: Measure, chances: Sequence[float], tokens: float) -> dict[str, Any]:
    return {
        measure.key: round(fmean(chances), 4),
        "ci95": rounded(mean_interval(chances)),
        "mean_tokens": round(tokens, 2),
    }


def asked_again(previous: Answer) -> str:
    """The question with the final answer last given, and none of the reasoning behind it."""
    return AGAIN.format(question=previous["question"], answer=previous["extracted"] or "none")
