"""Sampling with transformers' `generate`: the slower fallback that suits any causal model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from nightschool.engines.torch.sequence import SequenceState, extend
from nightschool.types.sampling import Sampling


def plain_batches(
    model: Any, rows: Sequence[SequenceState], sampling: Sampling, size: int
) -> Iterator[SequenceState]:
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        _complete(model, batch, sampling)
        yield from batch


def _complete(model: Any, rows: Sequence[SequenceState], sampling: Sampling) -> None:
    def leave_only_our_choice(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        chosen = torch.tensor(extend(rows, scores, sampling), device=scores.device)
        return torch.full_like(scores, -torch.inf).scatter_(-1, chosen[:, None], 0)

    def done(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        return torch.tensor([row.done for row in rows], device=tokens.device)

    prompts = [row.request.prompt for row in rows]
    width = max(map(len, prompts))
    tokens = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    # The checkpoint's own config would add its repetition penalty, and the like.
    own_config, model.generation_config = model.generation_config, GenerationConfig()
    try:
        model.generate(
            input_ids=torch.tensor(tokens, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            do_sample=False,
            use_cache=True,
            max_new_tokens=max(row.limit for row in rows),
            logits_processor=LogitsProcessorList([leave_only_our_choice]),
            stopping_criteria=StoppingCriteriaList([done]),
        )
    finally:
        model.generation_config = own_config
