"""From graded answers to the figures of metrics.json."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from nightschool.stats import gain_interval, wilson_interval
from nightschool.workspace import Workspace

Answer = Mapping[str, Any]
Answers = Mapping[str, Sequence[Answer]]
"""Each model's rows of `tables.ANSWERS`: the same problems, in the same order."""

Scores = dict[str, dict[str, Any]]


def scores(answers: Answers) -> Scores:
    base = [row["correct"] for row in answers["base"]]
    figures = {}
    for model, rows in answers.items():
        correct = [row["correct"] for row in rows]
        gain = (0.0, 0.0) if model == "base" else gain_interval(base, correct)
        figures[model] = {
            "n": len(rows),
            "accuracy": round(fmean(correct), 4),
            "ci95": [round(end, 4) for end in wilson_interval(sum(correct), len(rows))],
            "gain_ci95": [round(end, 4) for end in gain],
            "format_rate": round(fmean(row["formatted"] for row in rows), 4),
            "truncated_rate": round(fmean(row["truncated"] for row in rows), 4),
            "mean_tokens": round(fmean(row["tokens"] for row in rows), 2),
            "grader_failures": sum(row["grader_failed"] for row in rows),
        }
    return figures


def read_scores(workspace: Workspace) -> Scores:
    """Each model's figures on the test split, from the last report."""
    models: Scores = json.loads((workspace.reports / "metrics.json").read_bytes())["models"]
    return models


def in_split(answers: Answers, split: str) -> Answers:
    return {model: [r for r in rows if r["split"] == split] for model, rows in answers.items()}


def scores_by(answers: Answers, groups_of: Callable[[Answer], Iterable[str]]) -> dict[str, Scores]:
    grouped: dict[str, dict[str, list[Answer]]] = defaultdict(lambda: defaultdict(list))
    for model, rows in answers.items():
        for row in rows:
            for group in groups_of(row):
                grouped[group][model].append(row)
    return {group: scores(grouped[group]) for group in sorted(grouped)}
