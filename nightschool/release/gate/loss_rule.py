"""The gate's rule for demonstrations: a pure function from their losses to a decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from nightschool.config.nightly import GateSettings
from nightschool.evaluation.ratios import ratio_interval
from nightschool.evaluation.scores import Answer, column
from nightschool.release.gate.paired_tests import holm, p_positive
from nightschool.release.gate.rule import MOST_LOST_IN_GGUF, Ruling, p_text
from nightschool.types.measure import LOSS

MOST_RISE = 0.1
"""The share by which the loss may rise where it need not fall: for a GGUF file, and where accuracy
decides. It is wide, since quantizing and RL each raise the loss of a sound model a little."""


@dataclass(frozen=True)
class LossResult:
    """One model's loss on the gate split's demonstrations, problem by problem."""

    name: str
    nats: Sequence[float]
    text_bytes: Sequence[int]
    """The size of each problem's assistant turns, which is the same for every model."""
    bytes: int

    @classmethod
    def of(cls, name: str, answers: Sequence[Answer], size: int) -> Self:
        return cls(name, column(answers, "loss"), column(answers, "bytes"), size)

    @property
    def per_byte(self) -> float:
        return sum(self.nats) / sum(self.text_bytes)

    def above(self, other: Self, share: float = 0.0) -> list[float]:
        """By how much each problem's loss exceeds the other model's, raised by `share`."""
        pairs = zip(self.nats, other.nats, strict=True)
        return [ours - (1 + share) * theirs for ours, theirs in pairs]


def loss_rule(
    candidate: LossResult,
    champion: LossResult,
    best: LossResult | None,
    groups: Mapping[str, Sequence[int]],
    gate: GateSettings,
    *,
    must_improve: bool = True,
) -> Ruling:
    """Decide as `rule` does, on the loss per byte.

    A paired test on losses finds even a slight rise significant, so a rise is held against the
    candidate only beyond a share of the champion's loss.
    """
    allowed = gate.margin if must_improve else max(gate.margin, MOST_RISE)
    falls, excess = (
        [-each for each in candidate.above(champion)],
        candidate.above(champion, allowed),
    )
    p_gain, p_rise = p_positive(falls), p_positive(excess)
    rises = holm(
        {name: p_positive([excess[i] for i in rows]) for name, rows in groups.items()},
        {name: 0.5 ** len(rows) for name, rows in groups.items()},
    )

    def gain(rows: Sequence[int]) -> dict[str, float | None]:
        nats, sizes = [falls[i] for i in rows], [candidate.text_bytes[i] for i in rows]
        lowest, highest = ratio_interval(nats, sizes, gate.alpha) or (None, None)
        ends = {"lowest_gain": lowest, "highest_gain": highest}
        return {"n": len(rows), "gain": sum(nats) / sum(sizes), **ends}

    numbers = gain(range(len(falls))) | {
        "p_gain": p_gain,
        "groups": {name: gain(rows) | {"p_fall": rises[name]} for name, rows in groups.items()},
    }
    standing = (
        f"has a loss per byte of {LOSS.text(candidate.per_byte)} against "
        f"{LOSS.text(champion.per_byte)} for {champion.name} on {LOSS.problems(len(falls), 'gate')}"
    )

    def ruling(promote: bool, clause: str) -> Ruling:
        return Ruling.of(promote, f"{candidate.name} {standing}, {clause}.", numbers)

    limit = f"more than {100 * allowed:g}%"
    if p_rise <= gate.alpha:
        return ruling(False, f"a rise of {limit} ({p_text(p_rise)})")
    if risen := [name for name in rises if rises[name] <= gate.alpha]:
        return ruling(False, f"but it rises by {limit} on {risen[0]} ({p_text(rises[risen[0]])})")
    if p_gain <= gate.alpha:
        return ruling(True, f"a significant fall ({p_text(p_gain)})")
    if not must_improve:
        return ruling(True, f"which shows no rise of {limit}")
    if best and (size := candidate.bytes / champion.bytes) <= 1 - gate.saving:
        return ruling(*_within_margin(candidate, [champion, best], size, gate))
    if sum(falls) > 0:
        return ruling(False, f"a fall that may be chance ({p_text(p_gain)})")
    return ruling(False, "which is no gain" + (", and it saves little" if best else ""))


def far_above(gguf: LossResult, weights: LossResult, gate: GateSettings) -> str | None:
    """Say so if a GGUF file's loss surely exceeds its weights' by more than rounding explains."""
    allowed = max(gate.margin, MOST_LOST_IN_GGUF)
    if p_positive(gguf.above(weights, allowed)) > gate.alpha:
        return None
    return (
        f"The candidate's GGUF file has a loss per byte of {LOSS.text(gguf.per_byte)} against "
        f"{LOSS.text(weights.per_byte)} for its own weights, a rise of more than {allowed:.0%}. "
        "Give quantize.gguf a type with more bits."
    )


def _within_margin(
    candidate: LossResult, others: Sequence[LossResult], size: float, gate: GateSettings
) -> tuple[bool, str]:
    """Whether the loss is within the margin of each of `others`, at `rule`'s stricter level."""
    saving, margin = f"and is {1 - size:.0%} smaller", f"{100 * gate.margin:g}%"
    for other in others:
        if p_positive([-each for each in candidate.above(other, gate.margin)]) > gate.alpha / 5:
            return False, f"{saving}, but may be more than {margin} above {other.name}"
    return True, f"{saving} while within {margin} of the best release"
