"""From graded answers to the figures of metrics.json."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nightschool.evaluation.baselines import Baseline
from nightschool.evaluation.report.audit import best_without_solving
from nightschool.evaluation.report.stored import Scores
from nightschool.evaluation.scores import Answer, score
from nightschool.types.measure import leading_measure

Answers = Mapping[str, Sequence[Answer]]
"""Each model's answers: the same problems, in the same order."""

Manifests = Mapping[str, Mapping[str, Any]]


def collect_metrics(
    answers: Answers, dev: Answers, baselines: Sequence[Baseline], manifests: Manifests
) -> dict[str, Any]:
    """The contents of metrics.json. An evaluated GGUF file's answers are under the key `gguf`."""
    models, on_dev = scores(in_split(answers, "test")), scores(dev)
    evaluations = {name: manifests[f"evaluate@{name}"] for name in models if name != "gguf"}
    for name, evaluation in evaluations.items():
        for figures in (models, on_dev):
            if name in figures:
                figures[name]["bytes"] = evaluation["bytes"]

    gguf = {}
    if export := manifests["evaluate@quantize"].get("gguf"):
        evaluations["gguf"] = export
        gguf = {
            **(manifests["quantize"].get("gguf") or {}),
            "bytes": export["bytes"],
            "evaluated": export["evaluated"],
            **models.pop("gguf", {}),
            **({"dev": on_dev.pop("gguf")} if "gguf" in on_dev else {}),
        }
    rivals = answers["base"], answers[list(answers)[-1]], dev.get("base", ())
    metrics = {
        "models": models,
        "dev": on_dev,
        "benchmarks": scores_by(in_split(answers, "benchmark"), lambda row: [row["source"]]),
        "baselines": {each.name: each.figures(*rivals) for each in baselines},
        "gguf": gguf,
        "audit": best_without_solving(manifests["curate"], leading_measure(models["base"])),
        **{
            part: {name: each[part] for name, each in evaluations.items() if each.get(part)}
            for part in ("speed", "scaling")
        },
    }
    return {name: part for name, part in metrics.items() if part}


def scores(answers: Answers) -> Scores:
    return {model: score(rows, answers.get("base")) for model, rows in answers.items()}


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
