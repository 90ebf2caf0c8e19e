"""The report: one page of HTML that needs no script and no network."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from nightschool.report import figures
from nightschool.report.metrics import Answers, Scores, in_split, scores_by
from nightschool.stats import gain_interval

EXAMPLES_OF_EACH_KIND = 3
MOST_GROUPS = 30
MOST_POINTS = 200

_CURVES = (("sft", "loss"), ("rl", "accuracy"), ("rl", "mean_tokens"), ("distill", "loss"))
_KINDS = {
    (False, True): "Gained",
    (True, False): "Lost",
    (False, False): "Still wrong",
}


@dataclass(frozen=True)
class Curve:
    title: str
    steps: int
    top: float
    points: str
    """For an SVG polyline, in a box of 100 by 100."""


def render(
    base_name: str, models: Scores, answers: Answers, manifests: Mapping[str, Mapping[str, Any]]
) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=figures.percent, interval=figures.interval, gain=figures.gain, size=figures.size
    )
    test = in_split(answers, "test")
    final = list(models)[-1]
    breakdowns = {
        "Benchmarks": scores_by(in_split(answers, "benchmark"), lambda row: [row["source"]]),
        "Test problems by source": _several(scores_by(test, lambda row: [row["source"]])),
        "Test problems by tag": _several(scores_by(test, lambda row: row["tags"])),
    }
    return environment.get_template("report.html").render(
        base_name=base_name,
        final=final,
        models=models,
        steps=_stepwise_gains(test),
        breakdowns={title: groups for title, groups in breakdowns.items() if groups},
        manifests=manifests,
        kept=[stage for stage, manifest in manifests.items() if manifest.get("kept")],
        curves=[
            _curve(f"{stage}: {name.replace('_', ' ')}", [step[name] for step in history])
            for stage, name in _CURVES
            if (history := manifests[stage].get("history"))
        ],
        examples=_examples(test, final),
        settings={
            stage: json.dumps(manifest["pin"]["settings"], indent=2, ensure_ascii=False)
            for stage, manifest in manifests.items()
            if manifest["pin"].get("settings")
        },
    )


def _several(groups: dict[str, Scores]) -> dict[str, Scores]:
    """The largest groups, unless there is only one."""
    largest = sorted(groups, key=lambda group: -groups[group]["base"]["n"])[:MOST_GROUPS]
    return {group: groups[group] for group in sorted(largest)} if len(groups) > 1 else {}


def _stepwise_gains(test: Answers) -> dict[str, tuple[float, float]]:
    correct = [[row["correct"] for row in rows] for rows in test.values()]
    return dict(zip(list(test)[1:], map(gain_interval, correct, correct[1:]), strict=True))


def _curve(title: str, values: Sequence[float]) -> Curve:
    stride = -(-len(values) // MOST_POINTS)
    runs = [values[start : start + stride] for start in range(0, len(values), stride)]
    means = [sum(run) / len(run) for run in runs]
    if len(means) == 1:
        means *= 2
    top = 1.0 if title.endswith("accuracy") else max(means) or 1.0
    points = " ".join(
        f"{100 * number / (len(means) - 1):.1f},{100 - 100 * mean / top:.1f}"
        for number, mean in enumerate(means)
    )
    return Curve(title, len(values), top, points)


def _examples(test: Answers, final: str) -> list[dict[str, Any]]:
    pairs = list(zip(test["base"], test[final], strict=True))
    kinds = []
    for outcome, name in _KINDS.items():
        found = [pair for pair in pairs if (pair[0]["correct"], pair[1]["correct"]) == outcome]
        if found:
            kinds.append(
                {"name": name, "count": len(found), "pairs": found[:EXAMPLES_OF_EACH_KIND]}
            )
    return kinds
