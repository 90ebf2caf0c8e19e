"""Chart geometry. Positions are percentages, so a chart can stretch without distorting its text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log2, log10
from typing import Self

from scipy.optimize import isotonic_regression

from nightschool.evaluation.report.figures import number

LABEL_WIDTH = 28
"""The width of a label on the narrowest screen, in percent of the chart's width."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    scale: Callable[[float], float] = float

    @classmethod
    def covering(
        cls,
        values: Iterable[float],
        title: str = "",
        label: Callable[[float], str] = number,
        finest: float = 1e-9,
    ) -> Self:
        """A linear axis that starts at zero or below, with at most five round steps."""
        values = [0.0, *values]
        rough = max((max(values) - min(values)) / 5 or 0.2, finest)
        unit = 10.0 ** floor(log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
        first, last = floor(min(values) / step + 1e-9), ceil(max(values) / step - 1e-9)
        ticks = [count * step for count in range(first, max(last, first + 1) + 1)]
        return cls(title, ticks[0], ticks[-1], {tick: label(tick) for tick in ticks})

    @classmethod
    def doubling(cls, values: Iterable[float], title: str) -> Self:
        """A logarithmic axis between powers of two. Anything less than 1 is drawn at 1."""

        def scale(value: float) -> float:
            return log2(max(1, value))

        powers = list(map(scale, values))
        first = floor(min(powers))
        last = max(ceil(max(powers)), first + 1)
        ticks = [2.0**power for power in range(first, last + 1, ceil((last - first) / 4))]
        return cls(title, 2.0**first, 2.0**last, {tick: number(tick) for tick in ticks}, scale)

    def place(self, value: float) -> float:
        low, at, high = map(self.scale, (self.low, value, self.high))
        return round(100 * (at - low) / (high - low), 2)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: Sequence[float] | None = None
    tip: str = ""
    """The tooltip. A point that has one is drawn as a dot."""


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Label:
    series: Series
    x: float
    y: float
    """The distance from the bottom of the chart."""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    label_height: float | None = 7.5
    """The height of the label beside each series' last point, or None for no labels."""
    kept: float | None = None
    """The step whose weights were kept, at which a line is drawn."""

    def labels(self) -> list[Label]:
        """Place the series' labels. Close ones share a column, and move apart just enough."""
        if self.label_height is None:
            return []
        columns: list[list[Label]] = []
        ends = [
            Label(each, self.x.place(each.points[-1].x), self.y.place(each.points[-1].y))
            for each in self.series
        ]
        for end in sorted(ends, key=lambda end: end.x):
            if not columns or end.x - columns[-1][-1].x > LABEL_WIDTH:
                columns.append([])
            columns[-1].append(end)
        return [label for column in columns for label in _spread(column, self.label_height)]


def _spread(column: Sequence[Label], height: float) -> list[Label]:
    x = column[-1].x + 5
    rising = sorted(column, key=lambda label: label.y)
    # After subtracting the height of the labels below each one, not overlapping just means staying
    # in order, which isotonic regression achieves with the least movement.
    bases = isotonic_regression([each.y - n * height for n, each in enumerate(rising)]).x
    bases = bases.clip(height / 2, 100 - (len(rising) - 1) * height)
    return [
        Label(label.series, x, round(float(bases[n]) + n * height, 2))
        for n, label in enumerate(rising)
    ]
