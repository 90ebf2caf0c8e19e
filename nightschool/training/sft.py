"""Supervised fine-tuning, by TRL."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel
from trl import SFTConfig, SFTTrainer

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Supervised
from nightschool.models.chat_template import ChatFormat
from nightschool.training.distributed.ranks import world_size
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.examples import NO_LOSS, Example
from nightschool.training.trainer.loop import History, arguments, on_one_device, one_pass, train
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.order import by_length_within_steps, schedule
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


def fine_tune(
    model: PreTrainedModel,
    chat: ChatFormat,
    examples: list[Example],
    settings: Supervised,
    runtime: RuntimeSettings,
    seed: int,
    trainer: Callable[..., Any] = CompletionTrainer,
    checkpoints: Checkpoints | None = None,
) -> History:
    tokens = [example["input_ids"] for example in examples]
    order = schedule(tokens, math.ceil(settings.epochs * len(examples)), seed)
    order = by_length_within_steps(order, list(map(len, tokens)), settings.batch_size)
    config = SFTConfig(
        **arguments(settings, runtime, seed, settings.batch_size),
        **one_pass(len(order), settings.batch_size),
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    dataset = Dataset.from_list(examples).select(order)
    return train(
        model,
        settings,
        runtime,
        seed,
        lambda trained: trainer(
            model=trained,
            batch_size=settings.batch_size,
            args=on_one_device(config),
            train_dataset=dataset,
            processing_class=chat.tokenizer,
        ),
        checkpoints,
    )
