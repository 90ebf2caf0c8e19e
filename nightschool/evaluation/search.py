"""Comparing search strategies by their accuracy and their tokens, and choosing one on dev."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pyarrow as pa

from nightschool.config.stages.scorer import SearchSettings
from nightschool.core.batches import batches
from nightschool.core.console import progress
from nightschool.core.spool import Spool
from nightschool.core.stats import gain_interval, powers_of_two, wilson_interval
from nightschool.evaluation.confidence import Judged, calibration, coverage_curve
from nightschool.evaluation.scores import rounded
from nightschool.rollouts.episodes import to_grade, verdicts_on
from nightschool.rollouts.policy import Policy
from nightschool.rollouts.search.plan import SearchPlan
from nightschool.rollouts.search.strategies import Searcher, Strategy
from nightschool.types.measure import Measure
from nightschool.types.problem import Problem

SAMPLES_AT_ONCE = 2048

GREEDY = Strategy("greedy")

CHOICES = pa.schema(
    [
        *((name, pa.string()) for name in ("id", "question", "answer", "response")),
        ("correct", pa.bool_()),
        ("confidence", pa.float64()),
        ("abstained", pa.bool_()),
        ("tokens", pa.int64()),
    ]
)
"""The answer that the chosen strategy gives to each test problem."""


@dataclass
class Trial:
    """What one strategy made of each problem."""

    responses: Spool[str]
    correct: list[bool] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """Those that were sampled, and those that the scorer read."""

    @property
    def judged(self) -> Judged:
        return list(zip(self.scores, self.correct, strict=True))

    def figures(self, measure: Measure) -> dict[str, Any]:
        return {
            measure.key: round(fmean(self.correct), 4),
            "ci95": rounded(wilson_interval(sum(self.correct), len(self.correct))),
            "mean_tokens": round(fmean(self.tokens), 2),
        }


Trials = Mapping[Strategy, Trial]


def strategies(settings: SearchSettings) -> list[Strategy]:
    """With one sample there is nothing to choose, so only the two baselines start from that."""
    return [GREEDY] + [
        Strategy(name, samples)
        for name in dict.fromkeys(settings.strategies)
        for samples in powers_of_two(settings.samples)
        if samples > 1 or name in ("majority", "best_of_n")
    ]


def try_strategies(searcher: Searcher, policy: Policy[Any], problems: Sequence[Problem]) -> Trials:
    """A strategy with k samples takes the first k, so all of them draw on the same cached ones."""
    trials = {each: Trial(Spool(policy.scratch())) for each in strategies(searcher.settings)}
    share = searcher.settings.samples / SAMPLES_AT_ONCE
    with progress("searching", len(problems) * len(trials)) as advance:
        for batch in batches(problems, lambda _: share):
            # The most samples first, which makes the fullest batches for the engine and the scorer.
            for strategy in sorted(trials, key=lambda each: -each.samples):
                found = searcher.run(policy.engine, policy.renderer, batch, strategy)
                answers = [(each.trajectory.problem, to_grade(each.trajectory)) for each in found]
                trial = trials[strategy]
                trial.correct += (
                    v.correct for v in verdicts_on(answers, searcher.graders, lenient=True)
                )
                trial.scores += (each.score for each in found)
                trial.tokens += (each.written + each.read for each in found)
                for each in found:
                    trial.responses.append(each.trajectory.text)
                advance(len(batch))
    return trials


def choose(trials: Trials, budget: int | None) -> Strategy:
    """The most accurate within the budget, the cheapest among equals, or else the cheapest."""
    cost = {strategy: fmean(trial.tokens) for strategy, trial in trials.items()}
    fitting = [each for each in trials if budget is None or cost[each] <= budget]
    if not fitting:
        return min(trials, key=cost.__getitem__)
    return max(fitting, key=lambda each: (sum(trials[each].correct), -cost[each]))


def search_figures(dev: Trials, test: Trials, plan: SearchPlan, measure: Measure) -> dict[str, Any]:
    """Each strategy's figures, and for the chosen one how good its confidence is on test."""
    greedy, chosen = test[GREEDY].correct, test[plan.strategy]
    judged = [(plan.calibration(score), right) for score, right in chosen.judged]
    figures = {
        "n": len(greedy),
        "strategies": [
            {"strategy": strategy.name, "samples": strategy.samples}
            | trial.figures(measure)
            | {
                "gain_ci95": rounded(gain_interval(greedy, trial.correct))
                if strategy != GREEDY
                else [0.0, 0.0]
            }
            | {"dev": dev[strategy].figures(measure), "chosen": strategy == plan.strategy}
            for strategy, trial in test.items()
        ],
        "calibration": calibration(judged),
        "coverage": coverage_curve(judged),
    }
    if plan.threshold is not None:
        given = [right for confidence, right in judged if confidence >= plan.threshold]
        figures["abstaining"] = {
            "wanted": plan.settings.precision,
            "threshold": round(plan.threshold, 4),
            "coverage": round(len(given) / len(judged), 4),
            "right": round(fmean(given), 4) if given else None,
            "ci95": rounded(wilson_interval(sum(given), len(given))) if given else None,
        }
    return figures


def chosen_rows(
    problems: Sequence[Problem], trial: Trial, plan: SearchPlan
) -> Iterator[dict[str, Any]]:
    columns = problems, trial.responses, trial.correct, trial.scores, trial.tokens
    for problem, response, correct, score, tokens in zip(*columns, strict=True):
        asked = {"id": problem.id, "question": problem.question, "answer": problem.answer}
        yield (
            asked | {"response": response, "correct": correct, "tokens": tokens} | plan.judge(score)
        )
