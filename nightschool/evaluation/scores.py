"""The figures that sum up a model's answers, for the report and for the gate alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from nightschool.core.spool import Mapped
from nightschool.core.stats import gain_interval, score_interval, wilson_interval
from nightschool.evaluation.ratios import ratio_interval
from nightschool.grading.graders import grader_class
from nightschool.types.env import ENVIRONMENT_FAILED
from nightschool.types.measure import ACCURACY, AGREEMENT, LOSS, MEASURES, Measure

Answer = Mapping[str, Any]
"""A row of `tables.ANSWERS`. The tables of earlier releases end at the column `calls`."""

LOSS_DIGITS = 6


def score(answers: Sequence[Answer], base: Sequence[Answer] | None = None) -> dict[str, Any]:
    """The leading measure's figures, with each other measure's under a key of its own.

    `base` has the base model's answers to the same problems, for the paired gains.
    """
    parts, before = {}, answers_by_measure(base or ())
    for measure, rows in answers_by_measure(answers).items():
        parts[measure.part] = _graded(rows, measure) if measure.is_share else _losses(rows)
        if base:
            ends = [0.0, 0.0] if base is answers else gain(before[measure], rows)
            parts[measure.part]["gain_ci95"] = ends
    return parts.pop(next(iter(parts))) | parts


def answer_measure(answer: Answer) -> Measure:
    if answer.get("loss") is not None:
        return LOSS
    return AGREEMENT if answer.get("model_labelled") else ACCURACY


def answers_by_measure(answers: Sequence[Answer]) -> dict[Measure, list[Answer]]:
    """The answers of each measure that has any, with the leading measure first."""
    parts: dict[Measure, list[Answer]] = {measure: [] for measure in MEASURES}
    for answer in answers:
        parts[answer_measure(answer)].append(answer)
    return {measure: part for measure, part in parts.items() if part}


def answer_counts(answers: Sequence[Answer]) -> dict[str, int]:
    """The counts of an evaluation's manifest."""
    parts, counts = answers_by_measure(answers), {"problems": len(answers)}
    if ACCURACY in parts:
        counts["correct"] = sum(column(parts[ACCURACY], "correct"))
    if AGREEMENT in parts:
        counts["model_labelled"] = len(parts[AGREEMENT])
        counts["agreeing"] = sum(column(parts[AGREEMENT], "correct"))
    if LOSS in parts:
        counts["demonstrations"] = len(parts[LOSS])
    counts["grader_failures"] = column(answers, "grader_failed").count(True)
    if too_long := column(answers, "prompt_too_long").count(True):
        counts["prompts_too_long"] = too_long
    return counts


def gain(before: Sequence[Answer], after: Sequence[Answer]) -> list[float] | None:
    """The interval of the paired gain, on answers of one measure. For a loss, that is its fall."""
    if answer_measure(after[0]).is_share:
        return rounded(gain_interval(column(before, "correct"), column(after, "correct")))
    falls = [old["loss"] - new["loss"] for old, new in zip(before, after, strict=True)]
    ends = ratio_interval(falls, column(after, "bytes"))
    return rounded(ends, LOSS_DIGITS) if ends else None


def column(answers: Sequence[Answer], name: str) -> list[Any]:
    return [answer.get(name) for answer in answers]


def rounded(interval: tuple[float, float], digits: int = 4) -> list[float]:
    return [round(end, digits) for end in interval]


def _graded(answers: Sequence[Answer], measure: Measure) -> dict[str, Any]:
    correct = sum(column(answers, "correct"))
    figures = {
        "n": len(answers),
        measure.key: round(correct / len(answers), 4),
        "ci95": rounded(wilson_interval(correct, len(answers))),
        "format_rate": round(fmean(column(answers, "formatted")), 4),
        "truncated_rate": round(fmean(column(answers, "truncated")), 4),
        "mean_tokens": round(fmean(column(answers, "tokens")), 2),
        "mean_calls": round(fmean(answer.get("calls", 0) for answer in answers), 2),
        "grader_failures": sum(column(answers, "grader_failed")),
    }
    if None in (credit := column(answers, "score")):  # The table is an earlier release's.
        return figures
    return figures | {
        "prompts_too_long": sum(column(answers, "prompt_too_long")),
        "mean_score": round(fmean(credit), 4),
        "mean_score_ci95": rounded(score_interval(credit)),
        **_turns_figures(answers),
        **_graders_figures(answers),
    }


def _turns_figures(answers: Sequence[Answer]) -> dict[str, Any]:
    if not (turns := [*filter(None, column(answers, "turns"))]):
        return {}
    reasons = (each["reason"] or "" for each in answers if each["grader_failed"])
    failures = sum(reason.startswith(ENVIRONMENT_FAILED) for reason in reasons)
    return {"mean_turns": round(fmean(turns), 2), "environment_failures": failures}


def _graders_figures(answers: Sequence[Answer]) -> dict[str, Any]:
    """A sole grader's own figures. Those of several go under `by_grader`, each with its count."""
    by_grader = defaultdict(list)
    for answer in answers:
        by_grader[answer["grader"]].append(answer)
    # Most graders read no pair, and their answers, which may be whole programs, stay on disk.
    pairs = {name: Mapped(_wanted_and_given, by_grader[name]) for name in sorted(by_grader)}
    summaries: dict[str, dict[str, Any]] = {
        name: _to_4_places(grader_class(name).summary(pairs[name])) for name in pairs
    }
    if len(summaries) == 1:
        return summaries.popitem()[1]
    counted = {name: {"n": len(pairs[name]), **own} for name, own in summaries.items() if own}
    return {"by_grader": counted} if counted else {}


def _wanted_and_given(answer: Answer) -> tuple[str, str | None]:
    # A right answer may match another accepted reference, and is no confusion for that.
    return answer["answer"], answer["answer"] if answer["correct"] else answer["extracted"]


def _to_4_places(figures: Any) -> Any:
    if isinstance(figures, dict):
        return {name: _to_4_places(each) for name, each in figures.items()}
    return round(figures, 4) if isinstance(figures, float) else figures


def _losses(answers: Sequence[Answer]) -> dict[str, Any]:
    losses = column(answers, "loss")

    def per(unit: str) -> tuple[float, list[float] | None]:
        ends = ratio_interval(losses, sizes := column(answers, unit))
        interval = rounded((max(0.0, ends[0]), ends[1]), LOSS_DIGITS) if ends else None
        return round(sum(losses) / sum(sizes), LOSS_DIGITS), interval

    return {
        "n": len(answers),
        **dict(zip((LOSS.key, "ci95"), per("bytes"), strict=True)),
        **dict(zip(("loss_per_token", "loss_per_token_ci95"), per("tokens"), strict=True)),
        "prompts_too_long": sum(column(answers, "prompt_too_long")),
        "n_model_labelled": sum(column(answers, "model_labelled")),
    }
