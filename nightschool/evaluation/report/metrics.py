"""From graded answers to the figures of metrics.json."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nightschool.core.stats import gain_interval
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.audit import best_without_solving
from nightschool.evaluation.scores import Answer, rounded, score

Answers = Mapping[str, Sequence[Answer]]
"""Each model's answers: the same problems, in the same order."""

Manifests = Mapping[str, Mapping[str, Any]]
Scores = dict[str, dict[str, Any]]


def collect_metrics(answers: Answers, manifests: Manifests) -> dict[str, Any]:
    """The contents of metrics.json. An evaluated GGUF file's answers are under the key `gguf`."""
    models = scores(in_split(answers, "test"))
    evaluations = {name: manifests[f"evaluate@{name}"] for name in models if name != "gguf"}
    for name, evaluation in evaluations.items():
        models[name]["bytes"] = evaluation["bytes"]

    gguf = {}
    if export := manifests["evaluate@quantize"].get("gguf"):
        evaluations["gguf"] = export
        gguf = {
            **(manifests["quantize"].get("gguf") or {}),
            "bytes": export["bytes"],
            "evaluated": export["evaluated"],
            **models.pop("gguf", {}),
        }
    metrics = {
        "models": models,
        "benchmarks": scores_by(in_split(answers, "benchmark"), lambda row: [row["source"]]),
        "gguf": gguf,
        "audit": best_without_solving(manifests["curate"]),
        **{
            part: {name: each[part] for name, each in evaluations.items() if each.get(part)}
            for part in ("speed", "scaling")
        },
    }
    return {name: part for name, part in metrics.items() if part}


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


def scores(answers: Answers) -> Scores:
    return {
        model: score(rows)
        | {"gain_ci95": [0.0, 0.0] if model == "base" else gain(answers["base"], rows)}
        for model, rows in answers.items()
    }


def gain(before: Sequence[Answer], after: Sequence[Answer]) -> list[float]:
    return rounded(gain_interval([a["correct"] for a in before], [a["correct"] for a in after]))


def in_split(answers: Answers, split: str) -> Answers:
    return {model: [r for r in rows if r["split"] == split] for model, rows in answers.items()}


def scores_by(answers: Answers, groups_of: Callable[[Answer], Iterable[str]]) -> dict[str, Scores]:
    """Each model's scores by group. `groups_of` names a problem's groups from the base's answer."""
    places = defaultdict(list)
    for place, row in enumerate(answers["base"]):
        for group in set(groups_of(row)):
            places[group].append(place)
    return {
        group: scores({model: [rows[i] for i in places[group]] for model, rows in answers.items()})
        for group in sorted(places)
    }
