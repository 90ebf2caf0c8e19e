"""Ruling on a gate split with several measures: the first decides, and any other can refuse."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nightschool.config.nightly import GateSettings
from nightschool.evaluation.scores import Answer, answers_by_measure, score
from nightschool.release.gate.loss_rule import LossResult, far_above, loss_rule
from nightschool.release.gate.rule import GateResult, Ruling, far_behind, rule
from nightschool.types.measure import Measure


@dataclass(frozen=True)
class Standing:
    """One model's results on the whole gate split."""

    name: str
    """The model's name, as it reads in a sentence."""
    answers: Sequence[Answer]
    bytes: int

    @cached_property
    def parts(self) -> dict[Measure, list[Answer]]:
        return answers_by_measure(self.answers)

    @property
    def merit(self) -> float:
        """The leading measure's value, signed so that higher is better."""
        measure = next(iter(self.parts))
        return self.graded(measure).accuracy if measure.is_share else -self.losses(measure).per_byte

    def graded(self, measure: Measure) -> GateResult:
        return GateResult.of(self.name, self.parts[measure], self.bytes)

    def losses(self, measure: Measure) -> LossResult:
        return LossResult.of(self.name, self.parts[measure], self.bytes)

    def figures(self) -> dict[str, Any]:
        return {**score(self.answers), "bytes": self.bytes}


def rule_on_every_measure(
    candidate: Standing,
    champion: Standing,
    best: Standing | None,
    gate: GateSettings,
    *,
    must_improve: bool = True,
) -> Ruling:
    """The leading measure's ruling, unless it promotes and another measure is clearly worse."""

    def on(measure: Measure, must_improve: bool) -> Ruling:
        groups = _groups(candidate.parts[measure])
        if measure.is_share:
            ours, theirs = candidate.graded(measure), champion.graded(measure)
            top = best.graded(measure) if best else None
            return rule(ours, theirs, top, groups, gate, must_improve=must_improve)
        new, old = candidate.losses(measure), champion.losses(measure)
        lowest = best.losses(measure) if best else None
        return loss_rule(new, old, lowest, groups, gate, must_improve=must_improve)

    leading, *others = candidate.parts
    first, further = on(leading, must_improve), {each: on(each, False) for each in others}
    numbers = first.numbers | {measure.part: each.numbers for measure, each in further.items()}
    refusals = [each.why for each in further.values() if first.promote and not each.promote]
    return Ruling(first.promote and not refusals, " ".join([*refusals, first.why]), numbers)


def far_from_weights(gguf: Standing, weights: Standing, gate: GateSettings) -> str | None:
    """Say so if, by any measure, a GGUF file is far worse than the weights it was made from."""
    faults = (
        far_behind(gguf.graded(measure), weights.graded(measure), gate)
        if measure.is_share
        else far_above(gguf.losses(measure), weights.losses(measure), gate)
        for measure in gguf.parts
    )
    return next(filter(None, faults), None)


def _groups(answers: Sequence[Answer]) -> dict[str, list[int]]:
    """The positions of each source's and each tag's problems."""
    places = defaultdict(list)
    for place, answer in enumerate(answers):
        places[f"source {answer['source']}"].append(place)
        for tag in dict.fromkeys(answer["tags"]):
            places[f"tag {tag}"].append(place)
    return dict(places)
