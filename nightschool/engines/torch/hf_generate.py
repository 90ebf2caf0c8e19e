"""Sampling with transformers' `generate`: the slower fallback that suits any causal model.

`generate` pads its rows to one length, and keeps finished ones to the end. So a batch holds rows of
similar length, and is ended early once it outgrows the budget or is mostly finished rows. Those
that were unfinished go on in the next batch.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from inspect import signature
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from nightschool.engines.torch.memory import MemoryBudget, prefill_width
from nightschool.engines.torch.sequence import (
    SHORT,
    SequenceState,
    extend,
    longest_first,
    padding_is_cheap,
)
from nightschool.models.context import longrope_threshold

CHUNKED_HYBRIDS = frozenset({"lfm2", "qwen3_5", "qwen3_5_text"})
"""The architectures with recurrent layers that are tested to read a prompt in chunks rightly."""


def plain_batches(
    model: Any, rows: Sequence[SequenceState], size: int, budget: MemoryBudget
) -> Iterator[SequenceState]:
    waiting = deque(longest_first(rows))
    while waiting:
        batch = [waiting.popleft()]
        while waiting and len(batch) < size and _suit_one_batch([*batch, waiting[0]], budget):
            batch.append(waiting.popleft())
        _extend(model, batch, budget)
        waiting.extendleft(reversed([row for row in batch if not row.done]))
        yield from (row for row in batch if row.done)


def _suit_one_batch(rows: Sequence[SequenceState], budget: MemoryBudget) -> bool:
    lengths = [row.length for row in rows]
    # With room to double, the rows that outgrow the budget are read again only a few times.
    growth = min(max(SHORT, *lengths), max(row.limit - len(row.tokens) for row in rows))
    fits = budget.fits(len(rows), len(rows) * (max(lengths) + growth))
    return fits and padding_is_cheap(lengths)


def _extend(model: Any, rows: Sequence[SequenceState], budget: MemoryBudget) -> None:
    def leave_only_our_choice(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        chosen = torch.tensor(extend(rows, scores), device=scores.device)
        return torch.full_like(scores, -torch.inf).scatter_(-1, chosen[:, None], 0)

    def done(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        outgrown = len(rows) > 1 and not budget.fits(len(rows), tokens.numel())
        sparse = tokens.size(1) > SHORT and 4 * sum(not row.done for row in rows) <= len(rows)
        return torch.tensor([row.done or outgrown or sparse for row in rows], device=tokens.device)

    sequences = [row.sequence for row in rows]
    width = max(map(len, sequences))
    tokens = [[0] * (width - len(each)) + list(each) for each in sequences]
    mask = [[0] * (width - len(each)) + [1] * len(each) for each in sequences]
    chunk = prefill_width(len(rows), width)
    # The checkpoint's own config would add its repetition penalty, and the like.
    own_config, model.generation_config = model.generation_config, GenerationConfig()
    try:
        model.generate(
            input_ids=torch.tensor(tokens, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            do_sample=False,
            use_cache=True,
            prefill_chunk_size=chunk if chunk < width and _reads_in_chunks(model) else None,
            max_new_tokens=max(row.limit - len(row.tokens) for row in rows),
            logits_processor=LogitsProcessorList([leave_only_our_choice]),
            stopping_criteria=StoppingCriteriaList([done]),
        )
    finally:
        model.generation_config = own_config


def _reads_in_chunks(model: Any) -> bool:
    """Some recurrent layers start afresh at each chunk, and LongRoPE models drop their cache."""
    if model.config.model_type in CHUNKED_HYBRIDS:
        return True
    cached = "past_key_values" in signature(type(model).forward).parameters
    return cached and not model._is_stateful and not longrope_threshold(model.config)
