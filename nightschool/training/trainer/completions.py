"""The trainer that learns given completions, for SFT and distillation."""

from collections.abc import Sequence
from typing import Any

import torch
from trl import SFTTrainer

from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.chunked_logits import log_probabilities
from nightschool.models.packing import packed
from nightschool.training.distributed.ranks import map_over_ranks, rank, world_size
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.examples import Example
from nightschool.training.trainer.micro_batches import MicroBatch, shard_rows


class CompletionTrainer(BaseTrainer, SFTTrainer):  # type: ignore[misc]
    """An SFT trainer that computes logits only for the completion, which TRL does only on a GPU."""

    def padded_shape(self, rows: Sequence[Example]) -> tuple[int, int]:
        return len(rows), max(len(row["input_ids"]) for row in rows)

    def micro_batches(self, rows: Sequence[Example]) -> list[MicroBatch]:
        tokens = torch.tensor(_labelled(rows))
        return [
            {**self.data_collator(part), "num_items_in_batch": tokens, "weight": weight}
            for part, weight in self.shard(rows)
        ]

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        tokens = inputs["num_items_in_batch"]
        if self.has_triton or self.aux_loss_enabled or self.args.loss_type != "nll":
            batch = packed(inputs, self.model.config.model_type)
            return super().loss(model, {**batch, "num_items_in_batch": tokens})
        return -log_probabilities(model, inputs).sum() * world_size() / tokens

    @torch.no_grad()
    def mean_loss(self, rows: Sequence[Example]) -> float:
        """The cross-entropy for each labelled token, without dropout. All ranks must call it."""
        rows = sorted(rows, key=lambda row: len(row["input_ids"]))
        most, nats = self.args.per_device_train_batch_size, 0.0
        self.model.eval()
        for part, weight in shard_rows(rows, most, rank(), world_size(), self._fits):
            inputs = self._prepare_inputs(self.data_collator(part))
            nats -= weight * log_probabilities(self.model, inputs).sum().item()
        self.model.train()
        if self.sharded:  # FSDP leaves the outermost weights gathered until a backward pass.
            self.model.reshard()
        return sum(map_over_ranks(lambda _: [nats], range(world_size()))) / _labelled(rows)


def _labelled(rows: Sequence[Example]) -> int:
    return sum(label != NO_LOSS for row in rows for label in row["labels"])
