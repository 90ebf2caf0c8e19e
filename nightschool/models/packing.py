"""Sequence packing and prefix sharing, which skip padding and repeated prompts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from nightschool.models.chat.chat_template import NO_LOSS

Batch = Mapping[str, torch.Tensor]


PACKABLE = frozenset({"llama", "mistral", "qwen2", "qwen3"})
"""The tested architectures whose positions mix only by attention, and so can be packed."""

MOST_PACKED_TOKENS = 2048
"""The longest packed row. Beyond it, attention's quadratic cost outweighs the saving."""


def packed(batch: Batch, model_type: str) -> Batch:
    """Pack the batch into one row without padding, if the architecture and its length allow."""
    real = batch["attention_mask"].bool()
    if model_type not in PACKABLE or real.sum() > MOST_PACKED_TOKENS:
        return batch
    return {
        "input_ids": batch["input_ids"][real][None],
        "labels": batch["labels"][real][None],
        "position_ids": (real.cumsum(-1) - 1)[real][None],
    }


def labelled_tokens(batch: Batch) -> torch.Tensor:
    """The tokens that take a loss, in the order of the batch's rows."""
    return batch["input_ids"][:, 1:][batch["labels"][:, 1:] != NO_LOSS]


def label_positions(config: Any, batch: Batch) -> tuple[Batch, torch.Tensor, torch.Tensor]:
    """The model's inputs, and the row and column of its output that predict each labelled token."""
    ids, real = batch["input_ids"], batch["attention_mask"].bool()
    rows, columns = (batch["labels"][:, 1:] != NO_LOSS).nonzero(as_tuple=True)
    return with_shared_prefixes(config, ids, real, rows, columns)


def with_shared_prefixes(
    config: Any, ids: torch.Tensor, real: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor
) -> tuple[dict[str, torch.Tensor], torch.Tensor, torch.Tensor]:
    """The model's inputs for a padded batch, and where its output has these rows and columns.

    `real` is false for padding. A batch that cannot be packed stays as it is.
    """
    window = getattr(config, "sliding_window", None) or MOST_PACKED_TOKENS
    if config.model_type in PACKABLE and ids.size(1) <= min(window, MOST_PACKED_TOKENS):
        paths = prefix_tree([row[kept].tolist() for row, kept in zip(ids, real, strict=True)])
        if (size := 1 + max(map(max, paths))) <= MOST_PACKED_TOKENS:
            nodes = torch.zeros_like(ids)
            nodes[real] = ids.new_tensor([node for path in paths for node in path])
            inputs = _as_one_row(ids[real], nodes[real], paths, size)
            return inputs, torch.zeros_like(rows), nodes[rows, columns]
    positions = (real.cumsum(-1) - 1).clamp(min=0)
    return {"input_ids": ids, "attention_mask": real, "position_ids": positions}, rows, columns


def prefix_tree(rows: Sequence[Sequence[int]]) -> list[list[int]]:
    """Each row as a path of node ids in a trie, so that rows share the ids of a common prefix."""
    nodes: dict[tuple[int, int], int] = {}
    paths = []
    for row in rows:
        path = [-1]
        for token in row:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    return paths


def _as_one_row(
    tokens: torch.Tensor, nodes: torch.Tensor, paths: Sequence[Sequence[int]], size: int
) -> dict[str, torch.Tensor]:
    """Model inputs that hold the trie as one row, in which each node attends to its ancestors."""
    ids, positions = tokens.new_zeros(size), tokens.new_zeros(size)
    visible = tokens.new_zeros((size, size), dtype=torch.bool)
    ids[nodes] = tokens
    for path in map(tokens.new_tensor, paths):
        positions[path] = torch.arange(len(path), device=tokens.device)
        visible[path[:, None], path] = True
    mask = visible.tril()[None, None]
    return {"input_ids": ids[None], "position_ids": positions[None], "attention_mask": mask}
