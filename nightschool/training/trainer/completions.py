"""The trainer that learns given completions, for SFT and distillation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from trl import SFTTrainer

from nightschool.training.distributed.ranks import world_size
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.examples import NO_LOSS, Example
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.packing import at_labels, packed


class CompletionTrainer(BaseTrainer, SFTTrainer):  # type: ignore[misc]
    """An SFT trainer that computes logits only for the completion, which TRL does only on a GPU."""

    def micro_batches(self, rows: Sequence[Example]) -> list[MicroBatch]:
        tokens = torch.tensor(sum(label != NO_LOSS for row in rows for label in row["labels"]))
        return [
            {**self.data_collator(part), "num_items_in_batch": tokens, "weight": weight}
            for part, weight in self.shard(rows)
        ]

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        tokens = inputs["num_items_in_batch"]
        if inputs["labels"].is_cuda or self.aux_loss_enabled:
            batch = packed(inputs, self.model.config.model_type)
            return super().loss(model, {**batch, "num_items_in_batch": tokens})
        labels, logits = at_labels(model, self.model.config, inputs)
        return cross_entropy(logits.float(), labels, reduction="sum") * world_size() / tokens
