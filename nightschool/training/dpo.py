"""Direct preference optimisation, by TRL."""

import math
from collections.abc import Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers import PreTrainedModel
from trl import DPOConfig, DPOTrainer
from trl.trainer.dpo_trainer import DataCollatorForPreference

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import PreferSettings
from nightschool.core.console import say
from nightschool.core.spool import Mapped
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.preference_pairs import Pair
from nightschool.training.distributed.ranks import map_over_ranks, world_size
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.loop import History, arguments, on_one_device, one_pass, train
from nightschool.training.trainer.lora import load_for_training
from nightschool.training.trainer.micro_batches import MicroBatch, shard_rows
from nightschool.training.trainer.order import in_order, schedule

REFERENCE_TOKENS = 8192
"""The most tokens in a pass of the reference model, unless one pair has more."""


class PairCollator(DataCollatorForPreference):  # type: ignore[misc]
    def torch_call(self, examples: list[dict[str, Any]]) -> Any:
        """Collate, and mask out tool results, which are no part of a response's likelihood."""
        batch = super().torch_call(examples)
        masks = [each[f"{side}_own"] for side in ("chosen", "rejected") for each in examples]
        for row, loss_mask in zip(batch["completion_mask"], masks, strict=True):
            row[row.bool()] = torch.tensor(loss_mask, dtype=row.dtype)
        return batch


class PairTrainer(BaseTrainer, DPOTrainer):  # type: ignore[misc]
    def padded_shape(self, rows: Sequence[dict[str, Any]]) -> tuple[int, int]:
        longest = max(
            len(pair["prompt_ids"]) + len(pair[side])
            for pair in rows
            for side in ("chosen_ids", "rejected_ids")
        )
        return 2 * len(rows), longest

    def micro_batches(self, rows: Sequence[dict[str, Any]]) -> list[MicroBatch]:
        """Split the step's pairs into micro-batches, weighted to give the whole batch's gradient.

        Each preference loss that is offered is a mean over pairs, which `weight` corrects. TRL's
        SFT term is a mean over tokens, which also needs `length`.
        """

        def mean_tokens(pairs: Sequence[dict[str, Any]]) -> float:
            return fmean(sum(pair["chosen_own"]) for pair in pairs)

        return [
            {
                **self.data_collator(part),
                "weight": weight * world_size() * len(part) / len(rows),
                "length": mean_tokens(part) / mean_tokens(rows),
            }
            for part, weight in self.shard(rows)
        ]

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        preference, label = self.args.loss_weights
        self.loss_weights = [preference, label * inputs.pop("length")]
        return super().loss(model, inputs)

    def _precompute_ref_logps(self, dataset: Dataset, name: str, batch_size: int) -> Dataset:
        """Compute reference log-probabilities across ranks, without TRL's shared folder."""

        def is_small(pairs: Sequence[dict[str, Any]]) -> bool:
            return math.prod(self.padded_shape(pairs)) <= REFERENCE_TOKENS

        def scored(places: Sequence[int]) -> list[list[float]]:
            scores = []
            for start in range(0, len(places), batch_size):
                pairs = [dataset[place] for place in places[start : start + batch_size]]
                for part, _ in shard_rows(pairs, batch_size, 0, 1, is_small):
                    inputs = self._prepare_inputs(self.data_collator(part))
                    both = self.compute_ref_log_probs(self.ref_model or self.model, inputs)
                    scores += torch.stack(both, dim=1).tolist()
            return scores

        def with_scores(place: int) -> dict[str, Any]:
            chosen, rejected = scores[place]
            return {**dataset[place], "ref_chosen_logps": chosen, "ref_rejected_logps": rejected}

        places = range(len(dataset))
        scores = map_over_ranks(scored, places)
        return in_order(Mapped(with_scores, places), places)

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        """Skip TRL's tokenization, since the pairs are tokenized already."""
        return dataset

    def log(self, logs: dict[str, float], *args: Any) -> None:
        if margins := self._metrics["train"].get("rewards/margins"):
            self._metrics["train"]["margin"] = margins
        super().log(logs, *args)


def train_on_pairs(
    start: Checkpoint,
    chat: ChatFormat,
    pairs: Sequence[Pair],
    settings: PreferSettings,
    runtime: RuntimeSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
) -> tuple[PreTrainedModel, History]:
    """Train a model from `start` by DPO, and return it with its history.

    With `pre_dpo` it trains twice from `start`, and the first result is the second run's reference
    model.
    """
    rows: Mapped[dict[str, Any]] = Mapped(attrgetter("tokens"), pairs)
    order = schedule(rows, math.ceil(settings.epochs * len(rows)), seed)
    dataset = in_order(rows, order)
    references: list[PreTrainedModel] = []

    def build(policy: Any) -> PairTrainer:
        config = DPOConfig(
            **arguments(settings, runtime, seed, settings.batch_size),
            **one_pass(len(order), settings),
            beta=settings.beta,
            loss_type=[settings.loss, "sft"],
            label_smoothing=settings.label_smoothing,
            loss_weights=[1.0, settings.label_weight],
            precompute_ref_log_probs=True,
            disable_dropout=True,
            max_length=None,
        )
        trainer = PairTrainer(
            model=policy,
            batch_size=settings.batch_size,
            ref_model=references.pop() if references else None,
            args=on_one_device(config),
            train_dataset=dataset,
            data_collator=PairCollator(chat.pad_token),
            processing_class=chat.tokenizer,
        )
        if trainer.ref_model:  # It has scored every pair by now, and its memory can go.
            trainer.ref_model.to("meta")
        return trainer

    if settings.pre_dpo:
        say("Pre-DPO: training the reference model first.")
        model = load_for_training(start, settings, runtime)
        apart = checkpoints and checkpoints.within("reference")
        train(model, settings, runtime, seed, build, apart)
        references.append(model)
    model = load_for_training(start, settings, runtime)
    return model, train(model, settings, runtime, seed, build, checkpoints)
