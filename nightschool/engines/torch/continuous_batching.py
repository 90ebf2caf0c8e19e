"""Continuous batching: finished sequences leave the batch, and waiting ones take their place.

Memory follows the tokens in use. Rows of similar length share a bucket, whose KV cache grows with
them. If the caches would outgrow the budget, the shortest rows are preempted: they wait, and are
later prefilled again with the tokens that they had.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

import torch
from transformers import PreTrainedModel

from nightschool.engines.torch.kv_cache import INT8_BLOCK, KVCache, forward
from nightschool.engines.torch.memory import PREFILL_TOKENS, MemoryBudget, prefill_width
from nightschool.engines.torch.prefix_cache import PrefixCache
from nightschool.engines.torch.sequence import (
    MoreRows,
    SequenceState,
    extend,
    longest_first,
    padding_is_cheap,
)
from nightschool.models.int8.load import runs_in_int8
from nightschool.types.sampling import Tokens

GROWTH = 64
"""How many positions a cache is given beyond its longest row. Growing it means copying it."""

ADMITTING_SHARE = 0.8
"""The share of the budget that new rows may fill. Any more, and they would soon be preempted."""


@dataclass
class Bucket:
    """Rows of similar length, which fill the first slots of one cache."""

    rows: list[SequenceState]
    cache: KVCache

    @property
    def longest(self) -> int:
        return max(row.length for row in self.rows)


class ContinuousBatch:
    """Decodes up to `size` sequences (rows) at once, all in one forward pass."""

    def __init__(
        self,
        model: PreTrainedModel,
        rows: Sequence[SequenceState],
        size: int,
        budget: MemoryBudget,
        prefixes: PrefixCache | None = None,
    ) -> None:
        self._model, self._budget, self._prefixes = model, budget, prefixes
        self._size = size
        self._is_int8 = runs_in_int8(model)
        self._waiting = deque(longest_first(rows))
        self._buckets: list[Bucket] = []
        # Later turns of one episode share nearly all of their prompt, and have read it already.
        is_read = prefixes and all(prefixes.longest(row.sequence) for row in rows)
        self._shared = () if is_read else _common_opening(list(map(_opening, rows)))
        self._shared_cache = KVCache(1, len(self._shared))

    def finished_rows(self, more: MoreRows, *, every_step: bool) -> Iterator[SequenceState]:
        """Yield rows as they finish. `more` is called after each step in which one did, or all."""
        if self._shared:
            self._read([self._shared], self._shared_cache, start=0)
        while self._waiting or self._buckets:
            if groups := self._admit():
                self._prefill(groups)
                self._merge()
            else:
                self._make_room()
                self._decode()
            finished = [row for bucket in self._buckets for row in _retire(bucket)]
            self._buckets = [bucket for bucket in self._buckets if bucket.rows]
            yield from finished
            if (finished or every_step) and (new := more()):
                self._waiting.extend(longest_first(new))
                self._shared = _common_opening([self._shared, *map(_opening, new)])

    @property
    def _active(self) -> list[SequenceState]:
        return [row for bucket in self._buckets for row in bucket.rows]

    @property
    def _allocated(self) -> int:
        return sum(bucket.cache.slots * bucket.cache.capacity for bucket in self._buckets)

    def _admit(self) -> list[list[SequenceState]]:
        """Take waiting rows of similar length, grouped by their tokens, if there is room."""
        active = len(self._active)
        groups: list[list[SequenceState]] = []
        if self._size - active < min(self._size / 8, len(self._waiting)):
            return groups  # Too few slots are free to justify a prefill.
        taken: list[SequenceState] = []
        while self._waiting:
            group = list(takewhile(self._waiting[0].equals, islice(self._waiting, self._size)))
            if not active and not taken:
                while len(group) > 1 and not self._has_room(group):
                    group.pop()
            elif not self._has_room(taken + group) or not self._read_together([*groups, group]):
                break
            groups.append([self._waiting.popleft() for _ in group])
            taken += group
        return groups

    def _has_room(self, new: Sequence[SequenceState]) -> bool:
        rows, tokens = len(self._active) + len(new), self._allocated + len(new) * _capacity(new)
        return rows <= self._size and self._budget.fits(rows, tokens, ADMITTING_SHARE)

    def _read_together(self, groups: Sequence[Sequence[SequenceState]]) -> bool:
        """Whether one pass can prefill all the groups, with no row padded to twice its length."""
        lengths = [group[0].length for group in groups]
        padded = len(groups) * (max(lengths) - len(self._shared))
        return len(groups) == 1 or (padded <= PREFILL_TOKENS and max(lengths) <= 2 * min(lengths))

    def _prefill(self, groups: list[list[SequenceState]]) -> None:
        """Prefill each distinct sequence once, and copy its KV cache to its other rows' slots."""
        rows = [group[0] for group in groups] + [row for group in groups for row in group[1:]]
        cache = KVCache(len(rows), _capacity(rows), INT8_BLOCK if self._is_int8 else 1)
        bucket = Bucket(rows, cache)
        firsts, shared = range(len(groups)), len(self._shared)
        cache.copy(self._shared_cache, [0] * len(groups), firsts, shared)
        sequences = [group[0].sequence for group in groups]
        unread = max(
            len(each) - max(shared, self._restore(each, cache, slot))
            for slot, each in enumerate(sequences)
        )
        logits = self._read(sequences, cache, start=bucket.longest - unread)
        if self._prefixes:
            for slot, each in enumerate(sequences):
                self._prefixes.keep(each, cache, slot)
        copies = [number for number, group in enumerate(groups) for _ in group[1:]]
        cache.copy(cache, copies, range(len(groups), len(rows)), bucket.longest)
        extend(rows, logits[[*firsts, *copies]])
        for group in groups:
            history = object()
            for row in group:
                row.history = history
        self._buckets.append(bucket)

    def _restore(self, sequence: Tokens, cache: KVCache, slot: int) -> int:
        """Copy what an earlier turn read of the sequence into its slot, and return its length."""
        if not (self._prefixes and (found := self._prefixes.longest(sequence))):
            return 0
        kept, length = found
        cache.copy(kept, [0], [slot], length)
        return length

    def _read(self, sequences: Sequence[Tokens], cache: KVCache, start: int) -> torch.Tensor:
        """Read each sequence from position `start` on, in chunks, and return the last logits."""
        longest = max(map(len, sequences))
        width = prefill_width(len(sequences), longest)
        for first in range(start, longest, width):
            columns = range(first, min(first + width, longest))
            # Instead of padding, a shorter sequence recomputes some of its earlier positions.
            positions = [[max(0, n + len(each) - longest) for n in columns] for each in sequences]
            tokens = [
                [each[position] for position in line]
                for each, line in zip(sequences, positions, strict=True)
            ]
            caches = [(cache, len(sequences))]
            logits = forward(self._model, tokens, positions, caches, in_fp64=self._is_int8)
        return logits

    def _decode(self) -> None:
        rows = self._active
        tokens, positions = [row.tokens[-1:] for row in rows], [[row.length - 1] for row in rows]
        caches = [(bucket.cache, len(bucket.rows)) for bucket in self._buckets]
        # A confident model's samples of one prompt agree for a long way, and can share that work.
        # A GPU's time goes by its number of operations, to which sharing would only add.
        shared: dict[tuple[object, int], object] = {}
        for row in rows:
            row.history = shared.setdefault((row.history, row.tokens[-1]), object())
        kinds = [row.history for row in rows] if self._model.device.type == "cpu" else ()
        extend(rows, forward(self._model, tokens, positions, caches, kinds))

    def _make_room(self) -> None:
        """Once any cache is full, resize them all to their rows, and preempt what does not fit."""
        if all(bucket.longest <= bucket.cache.capacity for bucket in self._buckets):
            return
        while len(self._active) > 1 and not self._budget.fits(len(self._active), self._needed()):
            self._waiting.appendleft(self._buckets[-1].rows.pop())
            self._buckets = [bucket for bucket in self._buckets if bucket.rows]
        for bucket in reversed(self._buckets):
            bucket.cache.resize(len(bucket.rows), _capacity(bucket.rows))
        self._merge()

    def _needed(self) -> int:
        return sum(len(bucket.rows) * _capacity(bucket.rows) for bucket in self._buckets)

    def _merge(self) -> None:
        """Join buckets of similar length, since attention takes a call for each bucket."""
        self._buckets.sort(key=lambda bucket: -bucket.longest)
        for place in reversed(range(1, len(self._buckets))):
            longer, shorter = self._buckets[place - 1 : place + 1]
            rows = longer.rows + shorter.rows
            ours, theirs = longer.cache, shorter.cache
            joined = max(ours.slots, len(rows)) * max(ours.capacity, theirs.capacity)
            added = joined - ours.slots * ours.capacity - theirs.slots * theirs.capacity
            fits = self._budget.fits(len(self._active), self._allocated + added)
            if fits and padding_is_cheap([row.length for row in rows]):
                ours.absorb(theirs, len(longer.rows), len(shorter.rows))
                longer.rows = rows
                del self._buckets[place]


def _retire(bucket: Bucket) -> list[SequenceState]:
    """Take out the finished rows, and fill their slots from the end of the bucket."""
    rows = bucket.rows
    finished = [row for row in rows if row.done]
    remaining = len(rows) - len(finished)
    holes = [slot for slot in range(remaining) if rows[slot].done]
    movers = [slot for slot in range(remaining, len(rows)) if not rows[slot].done]
    length = max((rows[slot].length for slot in movers), default=0)
    bucket.cache.copy(bucket.cache, movers, holes, length)
    for hole, mover in zip(holes, movers, strict=True):
        rows[hole] = rows[mover]
    del rows[remaining:]
    return finished


def _capacity(rows: Sequence[SequenceState]) -> int:
    return max(min(row.length + GROWTH, len(row.request.prompt) + row.limit) for row in rows)


def _opening(row: SequenceState) -> Tokens:
    """What a row may share with others. Its prompt's last token is needed for its logits."""
    return row.request.prompt[:-1]


def _common_opening(prompts: Sequence[Sequence[int]]) -> Tokens:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*prompts, strict=False))
    return tuple(column[0] for column in columns)
