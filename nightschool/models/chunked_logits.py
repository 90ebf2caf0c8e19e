"""Losses over the vocabulary, computed from the logits of a few hundred tokens at a time.

The logits of 32,000 tokens in a vocabulary of 150,000 would take 19 GB, and a loss holds several
copies. Here each chunk's logits are dropped after use, and computed again in the backward pass.
"""

from collections.abc import Callable
from typing import Literal

import torch
from accelerate.utils import extract_model_from_parallel
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nightschool.models.packing import Batch, label_positions, labelled_tokens
from nightschool.models.shape import MOST_LOGITS

Logits = Callable[[slice], Tensor]
"""Gives the logits that predict a range of a batch's labelled tokens."""

_MARK = 100.0
"""A value that the head returns, to find out whether the model caps or scales its logits."""


def map_logits(
    model: torch.nn.Module, batch: Batch, measure: Callable[[Tensor, slice], Tensor]
) -> Tensor:
    """`measure` of each chunk of logits and its range, joined into (labelled tokens, figures)."""
    vocabulary = extract_model_from_parallel(model).config.get_text_config().vocab_size
    size = max(1, MOST_LOGITS // vocabulary)
    *earlier, last = (slice(n, n + size) for n in range(0, len(labelled_tokens(batch)) or 1, size))

    def in_chunks(logits: Logits) -> Tensor:
        def figures(part: slice) -> Tensor:
            # Chunks that shared one bf16 copy of the head would sum its gradient in bf16.
            torch.clear_autocast_cache()
            return measure(logits(part), part)

        recomputed = [checkpoint(figures, part, use_reentrant=False) for part in earlier]
        return torch.cat([*recomputed, figures(last)])

    return _in_place_of_head(model, batch, in_chunks)


@torch.no_grad()
def lazy_logits(model: torch.nn.Module, batch: Batch) -> Logits:
    """Run a frozen model up to its head, which is left to run on each chunk as it is needed."""
    found: list[Logits] = []

    def keep(logits: Logits) -> Tensor:
        found[:] = [torch.no_grad()(logits)]
        return batch["input_ids"].new_zeros((0, 1), dtype=torch.float32)

    _in_place_of_head(model, batch, keep)
    return found[0]


def log_probabilities(
    model: torch.nn.Module,
    batch: Batch,
    temperature: float = 1.0,
    *,
    entropy: Literal["measured", "trained"] | None = None,
) -> Tensor:
    """Each labelled token's log-probability, and with `entropy` that in a second column.

    A gradient through the entropy takes more memory, so there is one only if it is `trained`.
    """
    tokens = labelled_tokens(batch)

    def measure(logits: Tensor, part: slice) -> Tensor:
        logps = (logits.float() / temperature).log_softmax(-1)
        chosen = logps.gather(-1, tokens[part, None])
        if not entropy:
            return chosen
        if entropy == "trained":  # `entr` has no gradient where a probability rounds to 0.
            return torch.cat([chosen, -(logps.exp() * logps).sum(-1, True)], dim=1)
        return torch.cat([chosen, torch.special.entr(logps.detach().exp()).sum(-1, True)], dim=1)

    return map_logits(model, batch, measure)


def _in_place_of_head(
    model: torch.nn.Module, batch: Batch, use: Callable[[Logits], Tensor]
) -> Tensor:
    """Run the model with `use` as its last layer, which so gets its autocast, DDP and FSDP."""
    inner = extract_model_from_parallel(model)
    inputs, rows, columns = label_positions(inner.config, batch)
    head, states = inner.get_output_embeddings(), []

    def take_states(_: object, arguments: tuple[Tensor]) -> Tensor:
        states.append(arguments[0][rows, columns])
        return arguments[0][:1, :1]

    def give_figures(*_: object) -> Tensor:
        figures = use(lambda part: head.forward(states[0][part]))
        return torch.nn.functional.pad(figures, (0, 0, 1, 0), value=_MARK)[None]

    with head.register_forward_pre_hook(take_states), head.register_forward_hook(give_figures):
        marked: Tensor = model(**inputs, use_cache=False).logits[0]
    if marked[0, 0] == _MARK:
        return marked[1:]

    # The model changes what its head gives, as Gemma 2 does, so only its whole logits are right.
    del marked
    kept, among_kept = columns.unique(return_inverse=True)
    whole = model(**inputs, use_cache=False, logits_to_keep=kept).logits[rows, among_kept]
    return use(whole.__getitem__)
