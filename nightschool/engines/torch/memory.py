"""How many rows and tokens the engine takes at once, so that they fit in the memory there is."""

from dataclasses import dataclass
from typing import Self

import torch
from transformers import PreTrainedConfig

from nightschool.models.device import free_memory

PREFILL_TOKENS = 4096
"""The most prompt tokens that one forward pass reads, padding included."""

PREFILL_PAIRS = 2**23
"""The most pairs of a query and a key in one pass of prefill, since the mask has one of each."""

_COPIES_OF_LOGITS = 8
"""Sampling with top-p holds about this many fp32 numbers for each token of the vocabulary."""


def prefill_width(rows: int, length: int) -> int:
    """How many tokens of each row one pass may read, if the longest row has `length` in all."""
    return max(1, min(PREFILL_TOKENS, PREFILL_PAIRS // length) // rows)


@dataclass(frozen=True)
class MemoryBudget:
    total: int
    """The bytes for the rows in progress."""
    per_token: int
    """The bytes of one position's keys and values."""
    per_row: int
    """The bytes of a row's logits, and of the state of any linear attention."""

    @classmethod
    def of(cls, config: PreTrainedConfig, device: torch.device, dtype: torch.dtype) -> Self:
        text = config.get_text_config()
        kinds = getattr(text, "layer_types", None) or [""] * getattr(text, "num_hidden_layers", 1)
        linear = kinds.count("linear_attention")
        heads = getattr(text, "num_attention_heads", 1)
        key_heads = getattr(text, "num_key_value_heads", None) or heads
        head_size = getattr(text, "head_dim", None) or getattr(text, "hidden_size", 1) // heads
        state = 1
        for name in ("linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"):
            state *= getattr(text, name, 1)
        attending = len(kinds) - linear - kinds.count("conv")
        # The rest is for activations. A host also keeps more back for other programs, because it
        # kills a process that takes too much, where a GPU raises an error.
        share = 0.5 if device.type == "cpu" else 0.8
        return cls(
            total=int(share * free_memory(device)),
            per_token=2 * attending * key_heads * head_size * dtype.itemsize,
            per_row=4 * (_COPIES_OF_LOGITS * text.vocab_size + linear * state),
        )

    def fits(self, rows: int, tokens: int, share: float = 1.0) -> bool:
        """Whether so many rows, with `tokens` positions among them, take at most `share` of it."""
        return rows * self.per_row + tokens * self.per_token <= share * self.total
