"""Labelled responses as the rows that each kind of scorer is trained on."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

from nightschool.config.stages.scorer import ScorerSettings
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.spool import Spool
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.scorer_format import ScorerFormat, ScorerInput
from nightschool.rollouts.length_warnings import warn_of_dropped
from nightschool.training.trainer.order import schedule
from nightschool.types.steps import LabelledGroup, LabelledResponse

Row = dict[str, Any]

Encoded = list[tuple[ScorerInput, LabelledResponse]]
"""The distinct responses to one prompt."""


@dataclass(frozen=True)
class ScorerRows:
    rows: Sequence[Row]
    spans: Sequence[range]
    """The rows of each prompt. They stay together in training, where they share that prompt."""
    counts: dict[str, int]

    @classmethod
    def of(
        cls,
        groups: Iterable[LabelledGroup],
        form: ScorerFormat,
        settings: ScorerSettings,
        scratch: Path | None = None,
    ) -> Self:
        counts = Counter(right=0, wrong=0, too_long=0)
        encoded = Spool(scratch, (_encoded(g, form, settings.max_length, counts) for g in groups))
        too_long, total = counts["too_long"], counts.total()
        warn_of_dropped(too_long, total, "responses", "scorer", settings.max_length)
        if not (counts["right"] and counts["wrong"]):
            raise InputError(
                f"The scorer has {counts['right']:,} right and {counts['wrong']:,} wrong responses "
                f"to learn from, and needs both. {_cure(settings, too_long)}"
            )

        if settings.kind == "generative":
            by_prompt = _verdicts(encoded, form, counts)
        elif settings.kind == "pairwise":
            by_prompt = (_pairs(group, settings.margin) for group in encoded)
        else:
            by_prompt = ([_labels(*each) for each in group] for group in encoded)
        rows: Spool[Row] = Spool(scratch)
        spans = []
        for own in filter(None, by_prompt):
            spans.append(range(len(rows), len(rows) + len(own)))
            for row in own:
                rows.append(row)
        if not rows:
            raise InputError(
                "No prompt has both a right and a wrong response, so there is no pair to learn "
                f"from. {_cure(settings, too_long)} Or set scorer.kind=outcome."
            )
        return cls(rows, spans, {**counts, "examples": len(rows)})

    def order(self, epochs: float, seed: int) -> list[int]:
        keys = [digest(self.rows[span.start]) for span in self.spans]
        prompts = schedule(keys, math.ceil(epochs) * len(keys), seed)
        every = (row for prompt in prompts for row in self.spans[prompt])
        return list(islice(every, math.ceil(epochs * len(self.rows))))


def _encoded(
    group: LabelledGroup, form: ScorerFormat, max_length: int, counts: Counter[str]
) -> Encoded:
    fitting = []
    for response in dict.fromkeys(group.responses):
        encoded = form.encode(group.messages, response.steps)
        if len(encoded.tokens) > max_length:
            counts["too_long"] += 1
        else:
            counts["right" if response.right else "wrong"] += 1
            fitting.append((encoded, response))
    return fitting


def _labels(encoded: ScorerInput, response: LabelledResponse) -> Row:
    labels = response.labels if len(encoded.positions) > 1 else (response.right,)
    both = zip(encoded.positions, labels, strict=True)
    known = {position: float(label) for position, label in both if label is not None}
    return encoded._replace(positions=(*known,))._asdict() | {"targets": [*known.values()]}


def _pairs(group: Encoded, margin: float) -> list[Row]:
    """Every response is in a pair, and those of the rarer verdict are in several."""
    right, wrong = ([e.tokens for e, r in group if r.right == wanted] for wanted in (True, False))
    pairs = islice(zip(cycle(right), cycle(wrong)), max(len(right), len(wrong)))
    return [{"chosen_ids": good, "rejected_ids": bad, "margin": margin} for good, bad in pairs]


def _verdicts(
    groups: Iterable[Encoded], form: ScorerFormat, counts: Counter[str]
) -> Iterator[list[Row]]:
    """Examples for SFT that end in Yes or No. The rarer is repeated until the two balance."""
    totals = {True: counts["right"], False: counts["wrong"]}
    most, seen = max(totals.values()), Counter[bool]()
    for group in groups:
        rows = []
        for (tokens, *_), response in group:
            right, verdict = response.right, form.verdict_token(response.right)
            before, seen[right] = seen[right], seen[right] + 1
            copies = most * seen[right] // totals[right] - most * before // totals[right]
            labels = [NO_LOSS] * len(tokens) + [verdict]
            rows += [{"input_ids": [*tokens, verdict], "labels": labels}] * copies
        yield rows


def _cure(settings: ScorerSettings, too_long: int) -> str:
    if too_long:
        return f"Raise scorer.max_length, which leaves out {too_long:,}."
    if settings.labels:
        return f"Add some to {settings.labels}."
    return "Raise scorer.samples, scorer.temperature or scorer.max_tokens, or give scorer.labels."
