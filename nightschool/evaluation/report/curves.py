"""The report's plots: accuracy against cost, test-time scaling, and training curves."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from statistics import fmean
from typing import Any

from nightschool.core.stages import MODELS
from nightschool.evaluation.report import figures
from nightschool.evaluation.report.charts import Axis, Chart, Point, Series
from nightschool.evaluation.report.results import RunResults
from nightschool.types.measure import leading_measure

MOST_POINTS = 200

_SCALING = {
    "pass_at_k": ("pass@k", "k =", "k, the samples drawn"),
    "majority_at_k": ("Majority vote", "a vote of", "tokens spent on a problem"),
    "rounds": ("Thinking again", "round", "tokens spent on a problem"),
}
"""Each chart's title, what a point on it is called, and its horizontal axis."""

_TRAINING = {
    "loss": "loss",
    "margin": "preference margin",
    "reward": "reward",
    "accuracy": "accuracy",
    "agreement": "agreement with the teacher",
    "mean_tokens": "tokens in a rollout",
    "mean_calls": "tool calls in a rollout",
    "mean_turns": "turns in a rollout",
    "entropy": "entropy",
    "flat": "flat groups",
    "truncated": "rollouts cut off",
}
_SHARES = {"accuracy", "agreement", "flat", "truncated"}


def cost_charts(results: RunResults) -> list[Chart]:
    measure = results.measure
    drawn = [
        *((name, results.tone(name), name, each) for name, each in results.models.items()),
        *((each["label"], "outside", name, each) for name, each in results.baseline_scores.items()),
    ]

    def chart(title: str, unit: str, cost: Callable[[Mapping[str, Any]], float | None]) -> Chart:
        series = [
            Series(label, tone, [_scored(x, model, name)])
            for label, tone, name, model in drawn
            if (x := cost(model)) is not None
        ]
        up = _shares(series) if measure.is_share else Axis.covering(_tops(series))
        title = f"{measure.heading.capitalize()} against {title}"
        return Chart(title, Axis.covering(_xs(series), unit), up, series)

    unit, scale = ("GB", 10**9) if results.models["base"]["bytes"] >= 10**9 else ("MB", 10**6)
    by_size = chart("size", f"{unit} as stored", lambda m: m["bytes"] and m["bytes"] / scale)
    if not measure.is_share:
        return [by_size]
    return [chart("tokens", "mean tokens in an answer", lambda m: m["mean_tokens"]), by_size]


def scaling_charts(results: RunResults) -> list[Chart]:
    """The scaling charts of the base model, the last one trained to reason, and the final one."""
    measured = results.metrics.get("scaling", {})
    trained = [name for name in measured if name in ("sft", "prefer", "rl")]
    tones = dict.fromkeys(trained[-1:], "between") | dict.fromkeys([*measured][-1:], "final")
    tones |= {"base": "base"}

    def line(name: str, curve: str, step: str) -> Series:
        points = [
            _scored(
                int(k) if curve == "pass_at_k" else at["mean_tokens"], at, f"{name}, {step} {k}"
            )
            for k, at in measured[name][curve].items()
        ]
        return Series(name, tones[name], points)

    lines = {
        curve: [line(name, curve, step) for name in tones if curve in measured.get(name, {})]
        for curve, (_, step, _) in _SCALING.items()
    }
    up = _shares([series for each in lines.values() for series in each])
    return [
        Chart(title, Axis.doubling(_xs(lines[curve]), across), up, lines[curve])
        for curve, (title, _, across) in _SCALING.items()
        if lines[curve]
    ]


def training_charts(results: RunResults) -> list[Chart]:
    charts = []
    for stage in (name for name in results.manifests if name in (*MODELS, "scorer")):
        for key, title in _TRAINING.items():
            series = _training_series(results.manifests[stage], key)
            values = [point.y for each in series for point in each.points]
            on_dev = any(each.name == "dev" for each in series)
            # RL's loss is near 0 by construction.
            if on_dev or (any(values) and (stage, key) != ("rl", "loss")):
                across = Axis.covering(_xs(series), "step", finest=1)
                up = _shares(series) if key in _SHARES else Axis.covering(values)
                kept = results.manifests[stage].get("kept_step") if on_dev else None
                label_height = 12 if on_dev else None
                charts.append(Chart(f"{stage}: {title}", across, up, series, label_height, kept))
    return charts


def _training_series(manifest: Mapping[str, Any], key: str) -> list[Series]:
    history, text = (
        manifest.get("history", []),
        figures.percent if key in _SHARES else figures.number,
    )
    # RL lists its checks on dev by themselves, and SFT adds them to the records of its steps.
    checks = [(each["step"], each.get(key)) for each in manifest.get("dev", [])]
    checks += [(each["step"], each.get(f"dev_{key}")) for each in history]
    dev = [Point(step, y, tip=f"step {step}: {text(y)}") for step, y in checks if y is not None]
    train = _thinned(history, key)
    both = Series("train", "between", train), Series("dev", "final", dev)
    return [series for series in both if series.points]


def _thinned(history: Sequence[Mapping[str, Any]], key: str) -> list[Point]:
    """The points of a training curve. Beyond MOST_POINTS, consecutive steps are averaged."""
    steps = [step for step in history if step.get(key) is not None]
    if len(steps) == 1:
        return [Point(steps[0]["step"], steps[0][key], tip=figures.number(steps[0][key]))]
    stride = ceil(len(steps) / MOST_POINTS) or 1
    runs = [steps[start : start + stride] for start in range(0, len(steps), stride)]
    return [Point(run[-1]["step"], fmean(step[key] for step in run)) for run in runs]


def _scored(x: float, scores: Mapping[str, Any], name: str) -> Point:
    measure = leading_measure(scores)
    value, ends = scores[measure.key], scores["ci95"]
    tip = f"{name}: {measure.text(value)}" + (f" ({measure.interval(ends)})" if ends else "")
    return Point(x, value, ends, tip)


def _xs(series: Sequence[Series]) -> list[float]:
    return [point.x for each in series for point in each.points]


def _tops(series: Sequence[Series]) -> list[float]:
    return [max(point.interval or [point.y]) for each in series for point in each.points]


def _shares(series: Sequence[Series]) -> Axis:
    return Axis.covering(_tops(series), label="{:.0%}".format, finest=0.01)
