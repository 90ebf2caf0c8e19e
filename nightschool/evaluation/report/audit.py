"""The best score that curation's audit reached without solving, to set beside the models'."""

from collections.abc import Mapping
from typing import Any

from nightschool.core.stats import wilson_interval
from nightschool.evaluation.report import figures
from nightschool.evaluation.scores import rounded


def best_without_solving(curate: Mapping[str, Any]) -> dict[str, Any]:
    """The audit's best attempt on the test split, from curate's manifest. Empty with no audit."""
    if not (test := curate.get("audit", {}).get("test")):
        return {}
    attempt, accuracy = max(test["attempts"].items(), key=lambda item: item[1])
    interval = wilson_interval(round(accuracy * test["n"]), test["n"])
    return {"attempt": attempt, "accuracy": accuracy, "ci95": rounded(interval), "n": test["n"]}


def without_solving(audit: Mapping[str, Any]) -> str:
    """A sentence on the best score that the audit reached, given its part of metrics.json."""
    problems = f"{audit['n']:,} test problems"
    if not audit["accuracy"]:
        return f"None of the audit's answers that solve nothing is accepted on {problems}."
    share = figures.percent(audit["accuracy"])
    return f"Without solving anything, {audit['attempt']} scores {share} of {problems}."
