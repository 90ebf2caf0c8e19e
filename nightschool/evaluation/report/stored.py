"""Reading metrics.json. Every command imports this, so it imports no grader."""

import json
from collections.abc import Mapping
from typing import Any

from nightschool.core.workspace import Workspace
from nightschool.types.measure import leading_measure

Scores = dict[str, dict[str, Any]]
"""Each model's figures."""


def read_metrics(workspace: Workspace) -> dict[str, Any]:
    metrics: dict[str, Any] = json.loads((workspace.reports / "metrics.json").read_bytes())
    return metrics


def read_scores(workspace: Workspace) -> Scores:
    """Each model's figures on the test split, from the last report."""
    return every_form(read_metrics(workspace))


def every_form(metrics: Mapping[str, Any]) -> Scores:
    """The scores of each model and of an evaluated GGUF file, with `tokens_per_second` or None."""
    forms = dict(metrics["models"])
    if metrics.get("gguf", {}).get("evaluated"):
        forms["gguf"] = metrics["gguf"]
    speeds = {name: each["tokens_per_second"] for name, each in metrics.get("speed", {}).items()}
    return {name: form | {"tokens_per_second": speeds.get(name)} for name, form in forms.items()}


def baseline_scores(metrics: Mapping[str, Any]) -> Scores:
    """The scores of the baselines that have the run's leading measure, shaped like `every_form`'s.

    A served model's `bytes` are None. It has no loss, so a test split of demonstrations omits it.
    """
    key = leading_measure(metrics["models"]["base"]).key
    return {
        name: {
            "bytes": None,
            **figures,
            "tokens_per_second": figures.get("speed", {}).get("tokens_per_second"),
        }
        for name, figures in metrics.get("baselines", {}).items()
        if key in figures
    }
