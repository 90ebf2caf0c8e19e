"""The report's charts of the search: accuracy against tokens and coverage, and calibration."""

from nightschool.evaluation.report.charts import Axis, Chart, Point, Series
from nightschool.evaluation.report.search import NAMES, Figures, strategy_name
from nightschool.types.measure import leading_measure

_TONES = {"best_of_n": "final", "weighted_vote": "between", "beam": "outside"}


def search_charts(metrics: Figures) -> list[Chart]:
    """Without a search, only the scorer's own calibration is drawn."""
    if not (search := metrics.get("search")):
        held_out = metrics.get("scorer", {}).get("held_out")
        return [_calibration(held_out)] if held_out else []
    measure = leading_measure(search["strategies"][0])
    lines: dict[str, list[Point]] = {}
    for each in search["strategies"]:
        ends = measure.interval(each["ci95"])
        tip = f"{strategy_name(each)}: {measure.text(each[measure.key])} ({ends})"
        lines.setdefault(each["strategy"], []).append(
            Point(each["mean_tokens"], each[measure.key], tip=tip)
        )
    series = [
        Series(NAMES[name], _TONES.get(name, "base"), points) for name, points in lines.items()
    ]
    spent = Axis.doubling(
        (p.x for each in series for p in each.points), "tokens, the scorer's included"
    )
    answered = [
        Point(
            at["coverage"],
            at["right"],
            at["ci95"],
            f"{at['right']:.1%} of the surest {at['coverage']:.0%}",
        )
        for at in search["coverage"]
    ]
    heading = measure.heading.capitalize()
    return [
        Chart(f"{heading} against tokens", spent, _shares(), series),
        Chart(
            f"{heading} against coverage",
            _shares("share answered"),
            _shares(),
            [Series("", "final", answered)],
            None,
        ),
        _calibration(search["calibration"]),
    ]


def _calibration(calibration: Figures) -> Chart:
    points = [
        Point(at["confidence"], at["right"], tip=f"{at['right']:.0%} of {at['n']:,} are right")
        for at in calibration["bins"]
    ]
    series = [Series("", "base", [Point(0, 0), Point(1, 1)]), Series("", "final", points)]
    title = f"Calibration: ECE {calibration['ece']:.2f}, Brier {calibration['brier']:.2f}"
    return Chart(title, _shares("confidence"), _shares(), series, None)


def _shares(title: str = "") -> Axis:
    return Axis.covering([1.0], title, "{:.0%}".format)
