"""How long sampling takes, from the few rates that describe an engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self


@dataclass(frozen=True)
class Sampling:
    """Some calls to one model's engine, all alike."""

    model: str
    """A stage, a baseline's role, or `teacher`, `judge` or `labeller`."""
    prompts: float
    samples: float
    """The samples of one call, over all its prompts."""
    lengths: Sequence[int]
    """Lengths such as its samples will have, but for `max_tokens`."""
    max_tokens: int
    prompt_tokens: float
    prefill_tokens: float
    """The part of each prompt that the others do not share."""
    calls: float = 1
    is_graded: bool = True

    @property
    def cut_lengths(self) -> list[int]:
        return [max(1, min(each, self.max_tokens)) for each in self.lengths] or [self.max_tokens]

    @property
    def tokens(self) -> float:
        return self.calls * self.samples * fmean(self.cut_lengths)

    @property
    def context(self) -> float:
        """The mean position of a sampled token. Long samples hold most of them."""
        lengths = self.cut_lengths
        return self.prompt_tokens + sum(each**2 for each in lengths) / (2 * sum(lengths))


@dataclass(frozen=True)
class Pace:
    """A decoding step takes `step` seconds, and a little more for each row after the first."""

    step: float
    rows: Sequence[tuple[float, float]]
    """The seconds that a further row adds to a step, at one or two lengths of context."""
    prefill: float
    """The seconds to read one token of a prompt."""
    batch_size: int
    workers: int = 1

    def seconds(self, work: Sampling) -> float:
        if not work.samples:
            return 0.0
        lengths, samples = work.cut_lengths, max(1.0, work.samples / self.workers)
        mean, tokens = fmean(lengths), samples * fmean(lengths)
        # The batch stays full while samples wait, and then empties until its longest has ended.
        waiting = max(0.0, samples - self.batch_size)
        last = mean if samples == 1 else max(lengths)
        steps = waiting * mean / self.batch_size + last
        decoding = steps * self.step + max(0.0, tokens - steps) * self._row(work.context)
        reading = work.prompts * work.prefill_tokens * self.prefill / self.workers
        return work.calls * (reading + decoding)

    def scaled(self, factor: float) -> Self:
        """The pace of a model with `factor` times the layers."""
        rows = [(context, seconds * factor) for context, seconds in self.rows]
        return replace(self, step=self.step * factor, rows=rows, prefill=self.prefill * factor)

    def _row(self, context: float) -> float:
        (short, least), (long, most) = self.rows[0], self.rows[-1]
        if long == short or most < least:
            return (least + most) / 2
        return least + (most - least) * max(0.0, context - short) / (long - short)
