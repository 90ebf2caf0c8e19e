"""Test-time scaling: pass@k, majority vote, and asking again with the previous answer shown."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from nightschool.config.stages.sampling import EvaluateSettings, ScalingSettings
from nightschool.core.hashing import unit_interval
from nightschool.core.spool import Mapped, SpooledDict
from nightschool.core.stats import mean_interval, pass_at_k, powers_of_two
from nightschool.evaluation.evaluate import answering, as_answer
from nightschool.evaluation.scores import Answer, column, rounded
from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots, majority_at_k
from nightschool.rollouts.policy import Policy
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.measure import MEASURES, Measure, problem_measure
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory

AGAIN = "{question}\n\nYour previous answer was: {answer}\nSolve the problem again."

Curve = dict[str, dict[str, Any]]
"""For each k or round: the score, its `ci95`, and the `mean_tokens` spent on a problem in all."""


def scaling_curves(
    policy: Policy[Any],
    graders: Graders,
    problems: Sequence[Problem],
    settings: EvaluateSettings,
    seed: int,
    cache: VerdictCache | None = None,
) -> dict[str, Any]:
    """The curves that the settings ask for, if any, measured on a sample of the problems.

    Only the problems of the leading measure are used, and demonstrations have no curves.
    """
    if settings.scaling.samples == settings.scaling.rounds == 1:
        return {}
    measures = [problem_measure(problem) for problem in problems]
    measure = min(measures, key=MEASURES.index)
    if not measure.is_share:
        return {}
    ranks = [unit_interval("scaling", problem.id) for problem in problems]
    places = sorted(
        (n for n, each in enumerate(measures) if each == measure), key=ranks.__getitem__
    )
    chosen = Mapped(problems.__getitem__, places[: settings.scaling.problems])
    rollouts = replace(answering(policy, graders, settings, seed, cache), section=None)
    curves: dict[str, Curve] = {}
    if settings.scaling.samples > 1:
        curves |= _sampled_curves(rollouts, chosen, settings.scaling)
    if any(problem.is_episode for problem in chosen):
        # An episode cannot be asked again with its answer, and one that is played has no vote.
        curves.pop("majority_at_k", None)
    elif settings.scaling.rounds > 1:
        curves["rounds"] = _rounds_curve(rollouts, chosen, settings.scaling.rounds)
    return {"n": len(chosen), **curves} if curves else {}


def _sampled_curves(
    rollouts: Rollouts[dict[str, Any]], problems: Sequence[Problem], settings: ScalingSettings
) -> dict[str, Curve]:
    n, graders = settings.samples, rollouts.graders

    def poll(group: list[Trajectory]) -> dict[str, Any]:
        answers = [as_answer(each, graders) for each in group]
        return {name: column(answers, name) for name in ("correct", "extracted", "tokens")}

    decoding = rollouts.decoding.model_copy(update={"temperature": settings.temperature})
    ks = powers_of_two(n)
    passes: dict[int, list[float]] = {k: [] for k in ks}
    majorities: dict[int, list[float]] = {k: [] for k in ks}
    spent = 0
    # The count of samples is in the cache's key, which keeps these apart from single answers.
    for problem, polled in replace(rollouts, decoding=decoding, summarize=poll).run(problems, n):
        votes = ballots(problem, polled["extracted"], graders)
        spent += sum(polled["tokens"])
        for k in ks:
            passes[k].append(pass_at_k(n, sum(polled["correct"]), k))
            majorities[k].append(majority_at_k(votes, polled["correct"], k))

    measure, tokens = problem_measure(problems[0]), spent / (n * len(problems))
    return {
        name: {str(k): _point(measure, chances[k], k * tokens) for k in ks}
        for name, chances in (("pass_at_k", passes), ("majority_at_k", majorities))
    }


def _rounds_curve(
    rollouts: Rollouts[dict[str, Any]], problems: Sequence[Problem], rounds: int
) -> Curve:
    last_answers: SpooledDict[str | None] = SpooledDict(rollouts.policy.scratch())

    def again(problem: Problem) -> Problem:
        previous = {"question": problem.question, "extracted": last_answers[problem.id]}
        return replace(problem, question=asked_again(previous))

    measure, curve, spent = problem_measure(problems[0]), {}, 0.0
    for number in range(1, rounds + 1):
        correct, tokens = [], []
        for problem, answer in rollouts.run(problems):
            last_answers[problem.id] = answer["extracted"]
            correct.append(answer["correct"])
            tokens.append(answer["tokens"])
        spent += fmean(tokens)
        curve[str(number)] = _point(measure, correct, spent)
        rollouts = replace(rollouts, as_asked=again)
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
