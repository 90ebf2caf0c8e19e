"""The trainer of each kind of scorer."""

from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import PreTrainedModel, Trainer, TrainingArguments
from trl import RewardConfig, RewardTrainer
from trl.trainer.reward_trainer import DataCollatorForPreference

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.scorer import ScorerSettings
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.scorer import as_classifier, scorer_logits
from nightschool.models.scorer_format import ScorerFormat, ScorerInput
from nightschool.training.distributed.ranks import world_size
from nightschool.training.scorer.rows import Row, ScorerRows
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.loop import History, arguments, on_one_device, one_pass, train
from nightschool.training.trainer.lora import load_for_training
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.order import in_order


class LabelTrainer(BaseTrainer, Trainer):  # type: ignore[misc]
    """Binary cross-entropy at each labelled position, for outcome and process scorers."""

    def __init__(self, form: ScorerFormat, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._form = form

    def padded_shape(self, rows: Sequence[Row]) -> tuple[int, int]:
        return len(rows), max(len(row["tokens"]) for row in rows)

    def micro_batches(self, rows: Sequence[Row]) -> list[MicroBatch]:
        labels = sum(len(row["targets"]) for row in rows)
        return [
            {"rows": part, "weight": weight * world_size() / labels}
            for part, weight in self.shard(rows)
        ]

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        batch = [
            ScorerInput(row["tokens"], row["positions"], row["start"]) for row in inputs["rows"]
        ]
        logits = scorer_logits(model, self._form, batch, self.args.device)
        targets = logits.new_tensor([each for row in inputs["rows"] for each in row["targets"]])
        return binary_cross_entropy_with_logits(logits, targets, reduction="sum")


class PairwiseTrainer(BaseTrainer, RewardTrainer):  # type: ignore[misc]
    """TRL's Bradley-Terry loss, which is a mean over pairs."""

    def padded_shape(self, rows: Sequence[Row]) -> tuple[int, int]:
        sides = ("chosen_ids", "rejected_ids")
        return 2 * len(rows), max(len(row[side]) for row in rows for side in sides)

    def micro_batches(self, rows: Sequence[Row]) -> list[MicroBatch]:
        return [
            {**self.data_collator(part), "weight": weight * world_size() * len(part) / len(rows)}
            for part, weight in self.shard(rows)
        ]

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        """Skip TRL's tokenization, since the pairs are tokenized already."""
        return dataset


def train_scorer(
    start: Checkpoint,
    form: ScorerFormat,
    data: ScorerRows,
    settings: ScorerSettings,
    runtime: RuntimeSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
) -> tuple[PreTrainedModel, History]:
    model, order = load_for_training(start, settings, runtime), data.order(settings.epochs, seed)
    chat = form.chat
    if settings.kind == "generative":
        examples: Any = data.rows
        history = fine_tune(
            model, chat, examples, settings, runtime, seed, checkpoints=checkpoints, order=order
        )
        return model, history

    config = arguments(settings, runtime, seed, settings.batch_size)
    config |= one_pass(len(order), settings)
    shared = {"batch_size": settings.batch_size, "train_dataset": in_order(data.rows, order)}

    def build(trained: Any) -> Any:
        if settings.kind != "pairwise":
            args = on_one_device(TrainingArguments(**config))
            return LabelTrainer(form, model=trained, args=args, **shared)
        # TRL gives the model its tokenizer's pad token, which must be the one that rows end in.
        chat.tokenizer.pad_token = chat.tokenizer.convert_ids_to_tokens(chat.pad_token)
        own = {"center_rewards_coefficient": settings.center, "disable_dropout": False}
        return PairwiseTrainer(
            model=trained,
            args=on_one_device(RewardConfig(**config, **own)),
            data_collator=DataCollatorForPreference(chat.pad_token),
            processing_class=chat.tokenizer,
            **shared,
        )

    if form.description.is_classifier:
        model = as_classifier(model, chat.pad_token)
    return model, train(model, settings, runtime, seed, build, checkpoints)
