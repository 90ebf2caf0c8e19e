"""A key-value cache of fixed size, in which each row has a slot and a length of its own.

The model stays transformers' own. Only its attention function is swapped, through the library's
`AttentionInterface`, for one that reads and writes the slots.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

ARCHITECTURES = frozenset({"gpt2", "llama", "mistral", "qwen2", "qwen3"})
"""The tested architectures whose layers mix positions only by plain or windowed attention."""

_ATTENTION = "nightschool_slots"


class KVCache:
    def __init__(self, model: PreTrainedModel, count: int, capacity: int) -> None:
        self.model = model
        self.count = count
        self.capacity = capacity
        self.layers: dict[torch.nn.Module, tuple[torch.Tensor, torch.Tensor]] = {}

    def read(
        self, first: int, tokens: Sequence[Sequence[int]], positions: Sequence[Sequence[int]]
    ) -> torch.Tensor:
        """Run `tokens[i]` through slot `first + i`, and return each row's next-token logits."""
        step = _Step(self, first, positions)
        with _slot_attention(self.model):
            output = self.model(
                input_ids=torch.tensor(tokens, device=self.model.device),
                position_ids=step.positions,
                use_cache=False,
                logits_to_keep=1,
                slot_step=step,
            )
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def copy(self, sources: Sequence[int], targets: Sequence[int], length: int) -> None:
        """Give each target slot the first `length` positions of its source."""
        if targets and length:
            source, target = torch.tensor([sources, targets], device=self.model.device)
            for layer in self.layers.values():
                for store in layer:
                    store[target, :, :length] = store[source, :, :length]


class _Step:
    """The state of one forward pass over a contiguous range of slots."""

    def __init__(self, cache: KVCache, first: int, positions: Sequence[Sequence[int]]) -> None:
        self.cache = cache
        self.rows = slice(first, first + len(positions))
        self.length = max(line[-1] for line in positions) + 1
        self.positions = torch.tensor(positions, device=cache.model.device)
        self._lines = torch.arange(len(positions), device=cache.model.device)[:, None]
        self._masks: dict[tuple[int, int | None], torch.Tensor] = {}

    def store(
        self, layer: torch.nn.Module, key: torch.Tensor, value: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Write this step's keys and values, and return views of the rows' whole caches."""
        if layer not in self.cache.layers:
            shape = (self.cache.count, key.size(1), self.cache.capacity, key.size(3))
            self.cache.layers[layer] = value.new_zeros(shape), value.new_zeros(shape)
        keys, values = (store[self.rows] for store in self.cache.layers[layer])
        keys[self._lines, :, self.positions] = key.transpose(1, 2).to(keys.dtype)
        values[self._lines, :, self.positions] = value.transpose(1, 2)
        return keys[:, :, : self.length], values[:, :, : self.length]

    def mask(self, group: int, window: int | None) -> torch.Tensor:
        if (group, window) not in self._masks:
            columns = torch.arange(self.length, device=self.positions.device)
            age = self.positions.repeat(1, group)[:, None, :, None] - columns
            self._masks[group, window] = (age >= 0) & (age < (window or self.length))
        return self._masks[group, window]


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    slot_step: _Step,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    keys, values = slot_step.store(module, key, value)
    rows, heads, width, size = query.shape
    group = heads // keys.size(1)
    # Grouped-query attention: query heads that share a key head are folded into the sequence
    # dimension, so that keys and values need not be repeated.
    folded = query.reshape(rows, -1, group * width, size).to(keys.dtype)
    mask = slot_step.mask(group, sliding_window)
    attended = scaled_dot_product_attention(folded, keys, values, mask, scale=scaling)
    return attended.reshape(rows, heads, width, size).transpose(1, 2), None


@contextmanager
def _slot_attention(model: PreTrainedModel) -> Iterator[None]:
    AttentionInterface.register(_ATTENTION, _attend)
    usual = model.config._attn_implementation
    model.config._attn_implementation = _ATTENTION
    try:
        yield
    finally:
        model.config._attn_implementation = usual
