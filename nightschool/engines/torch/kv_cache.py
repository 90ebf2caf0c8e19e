"""A key-value cache in which each row has a slot and a length of its own.

The model stays transformers' own. Only its attention function is swapped, through the library's
`AttentionInterface`, for one that reads and writes the slots. One forward pass can span several
caches, so that short rows need not be padded to the length of long ones.

An int8 model's attention must give the same bits in any batch. Rounding its activations would blow
up a difference in the last bit, until a sample took another token. So prefill, whose shapes vary,
attends in fp64, and decoding attends to whole blocks of positions, with those beyond a row masked.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from nightschool.models.int8.kernel import Array

ARCHITECTURES = frozenset(
    {
        "gemma3",
        "gemma3_text",
        "gpt2",
        "llama",
        "mistral",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)
"""The tested architectures whose layers mix positions only by plain or windowed attention."""

INT8_BLOCK = 32
"""Over any multiple of this many positions, vectorised sums add a row's terms in the same order."""

_ATTENTION = "nightschool_slots"

Lines = Sequence[Sequence[int]]
"""Token ids or positions, with one line for each row. The lines are equally long."""


class KVCache:
    """`slots` rows of `capacity` positions. A layer's part is allocated on its first write."""

    def __init__(self, slots: int, capacity: int, block: int = 1) -> None:
        """Positions are allocated, and attended to, in multiples of `block`."""
        self.block = block
        self.slots = slots
        self.capacity = capacity
        self._layers: dict[torch.nn.Module, torch.Tensor] = {}
        """Each layer's keys and values, as (2, slots, heads, capacity, head size)."""

    def in_blocks(self, length: int) -> int:
        return length + -length % self.block

    def resize(self, slots: int, capacity: int) -> None:
        """Change the size and keep what fits. Only one layer is held twice at a time."""
        self.slots, self.capacity = slots, capacity
        for layer, store in self._layers.items():
            self._layers[layer] = self._resized(store)

    def copy(
        self, source: "KVCache", sources: Sequence[int], targets: Sequence[int], length: int
    ) -> None:
        """Give each target slot the first `length` positions of its slot in `source`."""
        if not (targets and length):
            return
        indices = None
        for layer, theirs in source._layers.items():
            if indices is None:
                indices = torch.tensor([sources, targets], device=theirs.device)
            self.store(layer, theirs)[:, indices[1], :, :length] = theirs[:, indices[0], :, :length]

    def absorb(self, other: "KVCache", first: int, count: int) -> None:
        """Move the first `count` slots of `other` here, from slot `first` on, growing to fit."""
        self.slots = max(self.slots, first + count)
        self.capacity = max(self.capacity, other.capacity)
        while other._layers:
            layer, theirs = other._layers.popitem()
            store = self._layers[layer] = self._resized(self._layers[layer])
            store[:, first : first + count, :, : theirs.size(3)] = theirs[:, :count]

    def store(self, layer: torch.nn.Module, like: torch.Tensor) -> torch.Tensor:
        """The layer's keys and values. `like` gives a new store its heads, dtype and device."""
        if layer not in self._layers:
            self._layers[layer] = self._zeros(like)
        return self._layers[layer]

    def _zeros(self, like: torch.Tensor) -> torch.Tensor:
        # Not `new_empty`: a masked position still spoils attention if it holds a NaN.
        return like.new_zeros(
            2, self.slots, like.size(-3), self.in_blocks(self.capacity), like.size(-1)
        )

    def _resized(self, store: torch.Tensor) -> torch.Tensor:
        if (store.size(1), store.size(3)) == (self.slots, self.in_blocks(self.capacity)):
            return store
        kept = store[:, : self.slots, :, : self.capacity]
        resized = self._zeros(store)
        resized[:, : kept.size(1), :, : kept.size(3)] = kept
        return resized


def forward(
    model: PreTrainedModel,
    tokens: Lines,
    positions: Lines,
    caches: Sequence[tuple[KVCache, int]],
    kinds: Sequence[Hashable] = (),
    *,
    in_fp64: bool = False,
) -> torch.Tensor:
    """Run the rows through the model, and return each one's next-token logits.

    Each of `caches` comes with how many of the rows it holds, in order and from its first slot.
    Rows with equal `kinds` are the same sequence, so only attention is computed for each of them.
    `in_fp64` applies to attention alone.
    """
    copies = _Copies(kinds, model.device)
    position_ids = torch.tensor(positions, device=model.device)
    parts, first = [], 0
    for cache, count in caches:
        rows = slice(first, first + count)
        length = max(line[-1] for line in positions[rows]) + 1
        parts.append(_Part(cache, rows, position_ids[rows], cache.in_blocks(length)))
        first += count
    is_alone = position_ids.numel() == 1 and not in_fp64
    with _slot_attention(model):
        output = model(
            input_ids=copies.distinct(torch.tensor(tokens, device=model.device)),
            position_ids=copies.distinct(position_ids),
            use_cache=False,
            logits_to_keep=1,
            slot_parts=parts,
            slot_copies=copies,
            slot_fp64=in_fp64,
            attend_alone=parts[0].attend_alone if is_alone else None,
        )
    return copies.all(output.logits[:, -1])


class _Copies:
    """Converts between a tensor of all the rows and one with a single row of each kind."""

    def __init__(self, kinds: Sequence[Hashable], device: torch.device) -> None:
        one_of_each = {kind: row for row, kind in enumerate(kinds)}
        self._indices = None
        if len(one_of_each) < len(kinds):
            places = {kind: place for place, kind in enumerate(one_of_each)}
            both = [*one_of_each.values()], [places[kind] for kind in kinds]
            self._indices = [torch.tensor(each, device=device) for each in both]

    def distinct(self, rows: torch.Tensor) -> torch.Tensor:
        return rows[self._indices[0]] if self._indices else rows

    def all(self, rows: torch.Tensor) -> torch.Tensor:
        return rows[self._indices[1]] if self._indices else rows


class _Part:
    """The rows of one forward pass that are in one cache."""

    def __init__(self, cache: KVCache, rows: slice, positions: torch.Tensor, length: int) -> None:
        self.cache, self.rows, self.positions, self.length = cache, rows, positions, length
        self._slots = torch.arange(len(positions), device=positions.device)[:, None]
        self._masks: dict[tuple[int, int | None], torch.Tensor] = {}

    def write(
        self, layer: torch.nn.Module, key: torch.Tensor, value: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Write this pass's keys and values, and return views of the rows' whole caches."""
        keys, values = self.cache.store(layer, value)[:, : len(self._slots), :, : self.length]
        keys[self._slots, :, self.positions] = key[self.rows].transpose(1, 2).to(keys.dtype)
        values[self._slots, :, self.positions] = value[self.rows].transpose(1, 2)
        return keys, values

    def attend_alone(
        self,
        layer: torch.nn.Module,
        query: Array,
        key: Array,
        value: Array,
        scaling: float,
        sliding_window: int | None,
    ) -> Array:
        """`_attend` for an int8 layer's only token, whose arrays are (heads, head size)."""
        store = self.cache.store(layer, torch.from_numpy(value[:, None])).numpy()
        keys, values = store[:, :1, :, : self.length]
        position = int(self.positions)
        keys[0, :, position], values[0, :, position] = key, value
        group = len(query) // len(key)
        return scaled_dot_product_attention(
            torch.from_numpy(query.reshape(1, len(key), group, -1)),
            torch.from_numpy(keys),
            torch.from_numpy(values),
            self.mask(group, sliding_window),
            scale=scaling,
        ).numpy()

    def mask(self, group: int, window: int | None) -> torch.Tensor:
        if (group, window) not in self._masks:
            columns = torch.arange(self.length, device=self.positions.device)
            own = self.positions.repeat(1, group)[:, None, :, None]
            mask = columns <= own
            self._masks[group, window] = mask & (columns > own - window) if window else mask
        return self._masks[group, window]


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    slot_parts: Sequence[_Part],
    slot_copies: _Copies,
    slot_fp64: bool,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    query, key, value = map(slot_copies.all, (query, key, value))
    rows, heads, width, size = query.shape
    group = heads // key.size(1)
    # Grouped-query attention: query heads that share a key head are folded into the sequence
    # dimension, so that keys and values need not be repeated.
    folded = query.reshape(rows, -1, group * width, size).to(value.dtype)
    attention: Any = _attention_in_fp64 if slot_fp64 else scaled_dot_product_attention
    results = [
        attention(
            folded[part.rows],
            *part.write(module, key, value),
            part.mask(group, sliding_window),
            scale=scaling,
        )
        for part in slot_parts
    ]
    attended = results[0] if len(results) == 1 else torch.cat(results)
    return slot_copies.distinct(attended.reshape(rows, heads, width, size)).transpose(1, 2), None


def _attention_in_fp64(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor,
    scale: float | None,
) -> torch.Tensor:
    wide = query.double(), keys.double(), values.double()
    return scaled_dot_product_attention(*wide, mask, scale=scale).float()


@contextmanager
def _slot_attention(model: PreTrainedModel) -> Iterator[None]:
    AttentionInterface.register(_ATTENTION, _attend)
    config = model.config.get_text_config()
    usual, config._attn_implementation = config._attn_implementation, _ATTENTION
    try:
        yield
    finally:
        config._attn_implementation = usual
