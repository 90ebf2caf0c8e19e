"""From graded answers to the figures of metrics.json."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nightschool.core.stages import lineage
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
    timing = manifests[f"evaluate@{list(models)[-1]}"].get("timing")
    scorer, search = manifests.get("scorer", {}), manifests.get("search", {}).get("figures")
    metrics = {
        "models": models,
        "dev": on_dev,
        "benchmarks": scores_by(in_split(answers, "benchmark"), lambda row: [row["source"]]),
        "baselines": {each.name: each.figures(*rivals) for each in baselines},
        "gguf": gguf,
        "audit": best_without_solving(manifests["curate"], leading_measure(models["base"])),
        "speed": _speeds(evaluations),
        "scaling": _scaling(evaluations, list(models)[-1], search),
        "scorer": {key: scorer[key] for key in ("kind", "bytes", "held_out") if key in scorer},
        "search": search,
        "timing": timing,
        "budget": _budget(answers, dev, manifests),
    }
    return {name: part for name, part in metrics.items() if part}


def _scaling(
    evaluations: Manifests, final: str, search: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Each model's curves. The final one also has the scorer's, which may be of other problems."""
    curves = {name: each["scaling"] for name, each in evaluations.items() if each.get("scaling")}
    tried = (
        [each for each in search["strategies"] if each["strategy"] == "best_of_n"] if search else []
    )
    if search and tried:
        keys = leading_measure(tried[0]).key, "ci95", "mean_tokens"
        points = {str(at["samples"]): {"n": search["n"]} | {k: at[k] for k in keys} for at in tried}
        curves[final] = {"n": search["n"], **curves.get(final, {}), "best_of_k": points}
    return curves


def _speeds(evaluations: Manifests) -> dict[str, Any]:
    """Each model's decoding rate, from its own evaluation, so that no later stage changes it."""
    speeds = {name: each.get("speed") for name, each in evaluations.items()}
    for name, each in evaluations.items():
        if (like := each.get("same_shape_as")) and (theirs := speeds[like]):
            speeds[name] = theirs | {"same_shape_as": like}
    return {name: each for name, each in speeds.items() if each}


def _budget(answers: Answers, dev: Answers, manifests: Manifests) -> dict[str, Any] | None:
    """What was cut to meet a size budget, and the dev scores before and after."""
    if not (budget := manifests.get("quantize", {}).get("budget")):
        return None
    before = [name for name in ("base", *lineage("merge")) if name in answers][-1]
    # A GGUF file that was not evaluated has the distill model to stand for it.
    forms = ("gguf", "distill") if budget["format"] == "gguf" else ("quantize",)
    after = next((name for name in forms if name in answers), None)
    cuts = manifests.get("distill", {})
    figures = {
        **budget,
        **{key: cuts[key] for key in ("teacher", "student", "held_out_growth") if key in cuts},
        "before": before,
        "after": after,
    }
    if after and dev.get(before) and dev.get(after):
        earlier, later = score(dev[before]), score(dev[after], dev[before])
        key = leading_measure(later).key
        figures["dev"] = {
            **{name: later[name] for name in ("n", key, "ci95", "gain_ci95")},
            f"{key}_before": earlier[key],
        }
    return figures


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
