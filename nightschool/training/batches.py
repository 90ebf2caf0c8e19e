"""Spending no arithmetic on padding, or on logits that take no loss."""

from collections.abc import Mapping

import torch

from nightschool.training.examples import NO_LOSS

Batch = Mapping[str, torch.Tensor]

PACKABLE = frozenset({"llama", "mistral", "qwen2", "qwen3"})
"""Those that keep attention within a sequence when positions start again. Each is tested."""

MOST_PACKED_TOKENS = 2048
"""Attention over one row costs the square of its length, and beyond this outweighs the padding."""


def packed(batch: Batch, model_type: str) -> Batch:
    """The rows end to end without their padding, where that is safe and cheaper."""
    real = batch["attention_mask"].bool()
    if model_type not in PACKABLE or real.sum() > MOST_PACKED_TOKENS:
        return batch
    return {
        "input_ids": batch["input_ids"][real][None],
        "labels": batch["labels"][real][None],
        "position_ids": (real.cumsum(-1) - 1)[real][None],
    }


def at_labels(model: torch.nn.Module, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens that take a loss, and a line of logits for each."""
    labels = batch["labels"][:, 1:]
    columns = (labels != NO_LOSS).any(0).nonzero().squeeze(-1)
    counted = labels[:, columns] != NO_LOSS
    inputs = {name: values for name, values in batch.items() if name != "labels"}
    output = model(**inputs, use_cache=False, logits_to_keep=columns)
    return labels[:, columns][counted], output.logits[counted]
