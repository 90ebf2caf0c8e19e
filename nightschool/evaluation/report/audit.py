"""The best score that curation's audit reached without solving, to set beside the models'."""

from collections.abc import Mapping
from typing import Any

from nightschool.core.stats import wilson_interval
from nightschool.types.measure import Measure, leading_measure


def best_without_solving(curate: Mapping[str, Any], measure: Measure) -> dict[str, Any]:
    """The audit's best attempt on the test split, from curate's manifest. Empty with no audit."""
    if not (measure.is_share and (test := curate.get("audit", {}).get("test"))):
        return {}
    attempt, share = max(test["attempts"].items(), key=lambda item: item[1])
    ends = [round(end, 4) for end in wilson_interval(round(share * test["n"]), test["n"])]
    return {"attempt": attempt, measure.key: share, "ci95": ends, "n": test["n"]}


def without_solving(audit: Mapping[str, Any]) -> str:
    """A sentence on the best score that the audit reached, given its part of metrics.json."""
    measure = leading_measure(audit)
    problems = measure.problems(audit["n"], "test")
    if not audit[measure.key]:
        return f"None of the audit's answers that solve nothing is accepted on {problems}."
    share = measure.text(audit[measure.key])
    return f"Without solving anything, {audit['attempt']} scores {share} of {problems}."
