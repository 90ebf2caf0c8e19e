"""The figures that sum up a model's answers, for the report and for the gate alike."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from nightschool.core.stats import wilson_interval

Answer = Mapping[str, Any]
"""A row of `tables.ANSWERS`."""


def score(answers: Sequence[Answer]) -> dict[str, Any]:
    correct = sum(answer["correct"] for answer in answers)
    return {
        "n": len(answers),
        "accuracy": round(correct / len(answers), 4),
        "ci95": rounded(wilson_interval(correct, len(answers))),
        "format_rate": round(fmean(answer["formatted"] for answer in answers), 4),
        "truncated_rate": round(fmean(answer["truncated"] for answer in answers), 4),
        "mean_tokens": round(fmean(answer["tokens"] for answer in answers), 2),
        "mean_calls": round(fmean(answer.get("calls", 0) for answer in answers), 2),
        "grader_failures": sum(answer["grader_failed"] for answer in answers),
    }


def rounded(interval: tuple[float, float]) -> list[float]:
    return [round(end, 4) for end in interval]
