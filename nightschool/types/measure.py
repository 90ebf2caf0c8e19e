"""The three ways in which held-out problems score a model. No figure ever mixes two of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nightschool.types.problem import Problem


@dataclass(frozen=True)
class Measure:
    key: str
    """The key of its value in JSON."""
    name: str
    """Its name in a sentence."""
    part: str
    """The key that holds its figures where another measure leads."""
    noun: str
    """What its problems are called, with a place for their split."""
    is_share: bool = True
    """Whether it is a share of sampled answers. Otherwise it is a loss, and lower is better."""

    @property
    def heading(self) -> str:
        return self.key.replace("_", " ")

    @property
    def dev_key(self) -> str:
        """The key of its value in a manifest's record of a candidate."""
        return f"dev_{self.key}"

    def problems(self, count: int, split: str) -> str:
        return f"{count:,} {self.noun.format(split)}"

    def merit(self, value: float) -> float:
        """The value, signed so that higher is better."""
        return value if self.is_share else -value

    def text(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.{_decimals([value])}f}"

    def interval(self, ends: Sequence[float] | None, sign: str = "") -> str:
        """The ends of an interval, in points for a share. The loss on one problem has none."""
        if not ends:
            return ""
        scale, digits = (100, 1) if self.is_share else (1, _decimals(ends))
        return " to ".join(f"{scale * end:{sign}.{digits}f}" for end in ends)

    def gain(self, ends: Sequence[float] | None) -> str:
        return self.interval(ends, "+")


ACCURACY = Measure("accuracy", "accuracy", "labelled", "{} problems")
AGREEMENT = Measure(
    "agreement", "agreement with the teacher", "model_labelled", "model-labelled {} problems"
)
LOSS = Measure("loss_per_byte", "loss per byte", "demonstrations", "{} demonstrations", False)

MEASURES = ACCURACY, AGREEMENT, LOSS
"""The first of these that a split has leads: it heads the report, and decides every choice."""


def problem_measure(problem: Problem) -> Measure:
    if problem.is_demonstration:
        return LOSS
    return AGREEMENT if problem.model_labelled else ACCURACY


def by_measure(problems: Iterable[Problem]) -> dict[Measure, list[Problem]]:
    """The problems of each measure that has any, with the leading measure first."""
    parts: dict[Measure, list[Problem]] = {measure: [] for measure in MEASURES}
    for problem in problems:
        parts[problem_measure(problem)].append(problem)
    return {measure: part for measure, part in parts.items() if part}


def leading_measure(figures: Mapping[str, Any]) -> Measure:
    """The measure that a model's figures give at their top level."""
    return next(measure for measure in MEASURES if measure.key in figures)


def figures_by_measure(figures: Mapping[str, Any]) -> dict[Measure, Mapping[str, Any]]:
    others = {measure: figures[measure.part] for measure in MEASURES if measure.part in figures}
    return {leading_measure(figures): figures} | others


def _decimals(losses: Sequence[float]) -> int:
    return 4 if max(map(abs, losses)) < 0.1 else 3
