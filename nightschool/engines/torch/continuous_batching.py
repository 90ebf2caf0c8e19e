"""Continuous batching: finished sequences leave the batch, and waiting ones take their slots."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import takewhile

from transformers import PreTrainedModel

from nightschool.engines.torch.kv_cache import KVCache
from nightschool.engines.torch.sequence import SequenceState, extend
from nightschool.types.sampling import Sampling

PREFILL_TOKENS = 4096
"""The most prompt tokens that one forward pass reads, unless a single prompt has more."""


class ContinuousBatch:
    """Decodes sequences (rows), each in a slot of the KV cache.

    The n active rows fill slots 0 to n - 1. One extra slot, the last, holds the prefix that all the
    prompts share.
    """

    def __init__(
        self, model: PreTrainedModel, rows: Sequence[SequenceState], sampling: Sampling, size: int
    ) -> None:
        self._sampling = sampling
        self._size = min(size, len(rows))
        self._waiting = deque(rows)
        self._active: list[SequenceState] = []
        capacity = max(len(row.request.prompt) + row.limit for row in rows)
        self._cache = KVCache(model, self._size + 1, capacity)
        # The shared prefix stops before each prompt's last token, whose logits are needed.
        self._shared = _common_opening([row.request.prompt[:-1] for row in rows])

    def finished_rows(self) -> Iterator[SequenceState]:
        if self._shared:
            self._cache.read(self._size, [self._shared], [range(len(self._shared))])
        while self._waiting or self._active:
            if groups := self._admit():
                self._prefill(groups)
            else:
                self._decode()
            yield from self._retire()

    def _admit(self) -> list[list[SequenceState]]:
        """Take waiting rows, grouped by prompt, if enough slots are free to justify a prefill."""
        free = self._size - len(self._active)
        groups: list[list[SequenceState]] = []
        if free < min(self._size / 8, len(self._waiting)):
            return groups
        tokens = 0
        while self._waiting and tokens < PREFILL_TOKENS:
            prompt = self._waiting[0].request.prompt
            count = 1
            while count < min(self._size, len(self._waiting)):
                if self._waiting[count].request.prompt != prompt:
                    break
                count += 1
            if count > free:
                break
            groups.append([self._waiting.popleft() for _ in range(count)])
            free -= count
            tokens += len(prompt) - len(self._shared)
        return groups

    def _prefill(self, groups: list[list[SequenceState]]) -> None:
        """Prefill each distinct prompt once, and copy its KV cache to its other rows' slots."""
        first, shared = len(self._active), len(self._shared)
        prompts = [group[0].request.prompt for group in groups]
        longest = max(map(len, prompts))
        self._cache.copy([self._size] * len(groups), range(first, first + len(groups)), shared)
        # Instead of padding, a shorter prompt recomputes some of its earlier positions.
        positions = [
            [max(0, position) for position in range(len(prompt) - longest + shared, len(prompt))]
            for prompt in prompts
        ]
        tokens = [
            [prompt[position] for position in line]
            for prompt, line in zip(prompts, positions, strict=True)
        ]
        logits = self._cache.read(first, tokens, positions)

        rows = [group[0] for group in groups] + [row for group in groups for row in group[1:]]
        copies = [number for number, group in enumerate(groups) for _ in group[1:]]
        targets = range(first + len(groups), first + len(rows))
        self._cache.copy([first + number for number in copies], targets, longest)
        extend(rows, logits[[*range(len(groups)), *copies]], self._sampling)
        self._active += rows

    def _decode(self) -> None:
        tokens = [row.tokens[-1:] for row in self._active]
        positions = [[_length(row) - 1] for row in self._active]
        extend(self._active, self._cache.read(0, tokens, positions), self._sampling)

    def _retire(self) -> list[SequenceState]:
        """Take out the finished rows, and fill their slots from the end of the batch."""
        rows = self._active
        finished = [row for row in rows if row.done]
        remaining = len(rows) - len(finished)
        holes = [slot for slot in range(remaining) if rows[slot].done]
        movers = [slot for slot in range(remaining, len(rows)) if not rows[slot].done]
        self._cache.copy(movers, holes, max((_length(rows[slot]) for slot in movers), default=0))
        for hole, mover in zip(holes, movers, strict=True):
            rows[hole] = rows[mover]
        del rows[remaining:]
        return finished


def _common_opening(prompts: Sequence[Sequence[int]]) -> list[int]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*prompts, strict=False))
    return [column[0] for column in columns]


def _length(row: SequenceState) -> int:
    return len(row.request.prompt) + len(row.tokens)
