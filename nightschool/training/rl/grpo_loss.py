"""GRPO's loss, and that of each of its variants, computed from samples with their advantages.

The clipped objective itself is TRL's `GRPOTrainer._compute_loss`, with the arguments that
`algorithms.py` gives each `rl.method`. This module feeds it, and weights each micro-batch so that
the gradient is that of the whole batch.

TRL has no public hook for choosing rollouts or advantages, so this module, and no other, overrides
the private methods of `GRPOTrainer`.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.models.chat_template import ChatFormat
from nightschool.training.distributed.ranks import is_main_process, world_size
from nightschool.training.rl.algorithms import OBJECTIVES
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.chunked_logits import log_probabilities
from nightschool.training.trainer.examples import NO_LOSS
from nightschool.training.trainer.loop import arguments, on_one_device
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.samples import TrainingSample, collate


class RolloutSource(Protocol):
    def rows(self, step: int) -> list[list[TrainingSample]]:
        """The step's samples by group, drawn from the current policy and the same on all ranks."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


class GrpoTrainer(BaseTrainer, GRPOTrainer):  # type: ignore[misc]
    """TRL's `GRPOTrainer`, fed with samples and advantages from a `RolloutSource`.

    An RL step samples once, and divides its groups among `updates` optimiser steps, each of which
    TRL counts as a step.
    """

    def __init__(
        self,
        policy: torch.nn.Module,
        source: RolloutSource,
        chat: ChatFormat,
        settings: RlSettings,
        runtime: RuntimeSettings,
        seed: int,
    ) -> None:
        self.source, self.chat = source, chat
        self.updates = settings.updates_per_step
        self._by_update: list[list[MicroBatch]] = []
        self._sampled_at = -1
        self._largest_norm = 0.0
        groups = math.ceil(settings.problems_per_step / self.updates)
        size = settings.keep_rollouts or settings.rollouts
        config = GRPOConfig(
            **{
                **OBJECTIVES[settings.method].loss,
                **arguments(settings, runtime, seed, groups * size),
                "logging_steps": self.updates,
            },
            max_steps=settings.steps * self.updates,
            lr_scheduler_type="constant",
            num_generations=size,
            steps_per_generation=size,  # Only so that TRL finds whole groups in its batch.
            max_completion_length=settings.max_tokens,
            temperature=settings.temperature,
            top_entropy_quantile=settings.top_entropy,
            beta=settings.kl,
            disable_dropout=True,
            shuffle_dataset=False,
        )
        super().__init__(
            model=policy,
            batch_size=1,
            args=on_one_device(config),
            # TRL insists on these two. The data set only counts the steps, and nothing is scored.
            train_dataset=Dataset.from_dict({"update": range(config.max_steps)}),
            reward_funcs=len,
            processing_class=chat.tokenizer,
        )

    def save_model(self, output_dir: str, **options: Any) -> None:
        super().save_model(output_dir, **options)
        if is_main_process():
            self.source.save(Path(output_dir))

    def train(self, resume_from_checkpoint: str | None) -> None:
        if resume_from_checkpoint:
            self.source.load(Path(resume_from_checkpoint))
        super().train(resume_from_checkpoint=resume_from_checkpoint)

    def _maybe_log_save_evaluate(self, loss: Any, norm: Any, *args: Any, **kwargs: Any) -> None:
        """Log the step's largest gradient norm, since its last update may have had no rows."""
        first = (self.state.global_step - 1) % self.updates == 0
        self._largest_norm = float(np.maximum(float(norm or 0), 0 if first else self._largest_norm))
        super()._maybe_log_save_evaluate(loss, self._largest_norm, *args, **kwargs)

    def micro_batches(self, rows: object) -> list[MicroBatch]:
        step, update = divmod(int(self.state.global_step), self.updates)
        if self._sampled_at != step:
            self._groups, self._by_update, self._sampled_at = self.source.rows(step), [], step
        # This is kept apart from sampling, because it is tried again if memory runs out.
        if not self._by_update:
            self._by_update = [
                self._micro_batches_of(self._groups[number :: self.updates], on_policy=not number)
                for number in range(self.updates)
            ]
        return self._by_update[update]

    def _micro_batches_of(
        self, groups: Sequence[Sequence[TrainingSample]], *, on_policy: bool
    ) -> list[MicroBatch]:
        """This rank's micro-batches for one optimiser update.

        Without a KL penalty, rows with zero advantage add no gradient. They are skipped, but still
        count in the mean. A group's rows stay adjacent, so that they can share their prompt's
        computation.
        """
        size = self.args.per_device_train_batch_size
        rows = [row for group in groups for row in group]
        # With nothing to learn, one micro-batch still measures the entropy.
        taught = [row for row in rows if any(row.advantages) or self.beta] or rows[:size]
        tokens = torch.tensor(sum(sum(row.loss_mask) for row in rows), device=self.args.device)
        parts, micro_batches = self.shard(taught), []
        for part, weight in parts:
            # DAPO's loss is already divided by the update's `tokens`. The others are averaged over
            # rows, micro-batches and ranks, which this turns into a mean over all the rows.
            if self.loss_type != "dapo":
                weight *= len(part) * len(parts) * world_size() / len(rows)
            inputs = self._inputs(part) | {"num_items_in_batch": tokens, "weight": weight}
            if not on_policy:
                inputs["old_per_token_logps"] = self._log_probabilities(self.model, inputs)
            if self.beta:
                with nullcontext() if self.ref_model else self.model.disable_adapter():
                    reference = self.ref_model or self.model
                    inputs["ref_per_token_logps"] = self._log_probabilities(reference, inputs)
            micro_batches.append(inputs)
        return micro_batches

    def _inputs(self, rows: Sequence[TrainingSample]) -> MicroBatch:
        batch = collate(rows, self.chat.pad_token)
        if self.importance_sampling_level == "sequence" and all(
            len(set(row.advantages)) == 1 for row in rows
        ):
            # GSPO has one ratio for each row. With one advantage too, its loss is one column, and
            # spreading that over the tokens would only change how the gradient is rounded.
            batch["advantages"] = batch["advantages"][:, :1]
        return {name: values.to(self.accelerator.device) for name, values in batch.items()}

    @torch.no_grad()
    def _log_probabilities(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        ids, mask = (
            torch.cat([inputs[f"prompt_{kind}"], inputs[f"completion_{kind}"]], dim=1)
            for kind in ("ids", "mask")
        )
        width = inputs["completion_ids"].size(1)
        return self._get_per_token_logps_and_entropies(model, ids, mask, width)[0]

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        # Otherwise TRL would rescale `num_items_in_batch`, as if it covered other updates too.
        self.args.steps_per_generation = self.current_gradient_accumulation_steps
        return super().loss(model, inputs)

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: torch.Tensor, mask: torch.Tensor, width: int, **kwargs: Any
    ) -> Any:
        """Compute logits only for completions. Off a GPU, TRL includes prompts and padding."""
        if self.has_triton or kwargs.get("compute_aux_loss"):
            return super()._get_per_token_logps_and_entropies(model, ids, mask, width, **kwargs)
        labels = ids.masked_fill(mask == 0, NO_LOSS)
        labels[:, :-width] = NO_LOSS
        batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
        chosen, entropies = log_probabilities(model, batch, self.temperature, entropy=True).T
        scored = mask[:, -width:].bool()
        blank = chosen.new_zeros(scored.shape)
        entropies = blank.masked_scatter(scored, entropies.detach())
        return blank.masked_scatter(scored, chosen), entropies, None
