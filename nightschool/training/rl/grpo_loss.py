"""The trainer, which computes RL's loss from samples with their advantages.

The clipped objective and the KL penalty are TRL's `GRPOTrainer._compute_loss`. This module feeds
it, adds any loss that is a function of ours or the user's, and weights each micro-batch so that the
gradient is that of the whole batch.

TRL has no public hook for choosing rollouts or advantages, so this module, and no other, overrides
the private methods of `GRPOTrainer`.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import NO_LOSS, ChatFormat
from nightschool.models.chunked_logits import log_probabilities
from nightschool.training.distributed.ranks import is_main_process, map_over_ranks, world_size
from nightschool.training.rl.objective import entropy_bonus
from nightschool.training.rl.objective.amft import sft_weight
from nightschool.training.rl.objective.batch import TokenScores
from nightschool.training.rl.objective.choices import LOSSES, PolicyLoss
from nightschool.training.rl.objective.off_policy import importance_weights, rewrite_weights
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.loop import arguments, on_one_device
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.samples import TrainingSample, collate
from nightschool.types.objective import LossInputs


class RolloutSource(Protocol):
    def rows(self, step: int) -> list[list[TrainingSample]]:
        """The step's samples by group, the same on all ranks."""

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
        loss: PolicyLoss | None = None,
    ) -> None:
        self.source, self.chat, self.settings = source, chat, settings
        self.policy_loss = loss or LOSSES[settings.loss_name]
        self.updates = settings.updates_per_step
        self._by_update: list[list[MicroBatch]] = []
        self._sampled_at = -1
        self._largest_norm = 0.0
        groups = math.ceil(settings.problems_per_step / self.updates)
        size = settings.keep_rollouts or settings.rollouts
        config = GRPOConfig(
            **{
                **self.policy_loss.trl,
                **arguments(settings, runtime, seed, groups * size),
                "logging_steps": self.updates,
            },
            max_steps=settings.steps * self.updates,
            lr_scheduler_type=settings.schedule,
            # These two are only so that TRL finds whole groups, of two or more, in its batch.
            num_generations=max(2, size),
            steps_per_generation=max(2, size),
            max_completion_length=settings.max_tokens,
            temperature=settings.temperature,
            top_entropy_quantile=settings.top_entropy,
            beta=float(settings.keeps_reference),  # TRL keeps a reference model unless this is 0.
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
        self.beta = self.args.beta = settings.kl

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

    def score(self, rows: Sequence[TrainingSample], reference: bool) -> list[TokenScores]:
        """Each row's log-probabilities and entropies. All ranks call this with the same rows."""
        own = []
        for part, weight in self.shard(rows):
            logprobs, entropies = self._without_gradient(self._inputs(part), reference=reference)
            for n, row in enumerate(part if weight else ()):
                written = n, slice(len(row.completion))
                spread = [] if reference else entropies[written].tolist()
                own.append((row, TokenScores(logprobs[written].tolist(), spread)))
        scores = dict(map_over_ranks(lambda _: own, ()))
        return [scores[row] for row in rows]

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

        Rows that add no gradient are skipped, but still count in the mean. A group's rows stay
        adjacent, so that they can share their prompt's computation.
        """
        rows = [row for group in groups for row in group if row.kind != "demonstration"]
        traces = [row for group in groups for row in group if row.kind == "demonstration"]
        skips = self.policy_loss.skips_zeros and not (self.beta or self.settings.entropy_bonus)
        taught = [row for row in rows if any(row.advantages) or not skips]
        # With nothing to learn, one micro-batch still measures the entropy.
        parts = self.shard(taught or rows[: self.args.per_device_train_batch_size])
        trace_parts = self.shard(traces)
        sft_share = sft_weight(self.settings, self._sampled_at) if traces else 0.0

        micro_batches = []
        for part, weight in parts:
            inputs = self._inputs(part) | self._totals(rows) | {"weight": weight * (1 - sft_share)}
            # TRL divides DAPO's loss by the update's tokens. It averages the others over rows,
            # micro-batches and ranks, which `scale` turns into a mean over all the rows.
            passes = (len(parts) + len(trace_parts)) * world_size()
            inputs["scale"] = 1.0 if self.loss_type == "dapo" else len(part) * passes / len(rows)
            inputs["filler"] = rows[0].kind == "filler"
            if not on_policy:
                inputs["old_per_token_logps"] = self._without_gradient(inputs)[0]
            if self.beta:
                inputs["ref_per_token_logps"] = self._without_gradient(inputs, reference=True)[0]
            micro_batches.append(inputs)
        return micro_batches + [
            self._inputs(part) | self._totals(traces) | {"weight": weight * sft_share, "sft": True}
            for part, weight in trace_parts
        ]

    def _totals(self, rows: Sequence[TrainingSample]) -> MicroBatch:
        tokens = torch.tensor(sum(sum(row.loss_mask) for row in rows), device=self.args.device)
        return {"num_items_in_batch": tokens, "rollouts": len(rows)}

    def _inputs(self, rows: Sequence[TrainingSample]) -> MicroBatch:
        batch = collate(rows, self.chat.pad_token)
        if self.importance_sampling_level == "sequence" and all(
            len(set(row.advantages)) == 1 for row in rows
        ):
            # GSPO has one ratio for each row. With one advantage too, its loss is one column, and
            # spreading that over the tokens would only change how the gradient is rounded.
            batch["advantages"] = batch["advantages"][:, :1]
        return {name: values.to(self.accelerator.device) for name, values in batch.items()}

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        scores = self._forward(model, inputs, aux=self.aux_loss_enabled)
        logprobs, entropies, _ = scores
        given = LossInputs(
            logprobs=logprobs,
            old_logprobs=inputs.get("old_per_token_logps", logprobs.detach()),
            advantages=inputs["advantages"],
            entropies=entropies,
            mask=inputs["completion_mask"] * inputs["tool_mask"],
            tokens=int(inputs["num_items_in_batch"]),
            rollouts=inputs["rollouts"],
        )
        if inputs.get("sft"):
            return _token_mean(-logprobs, given)

        function, weights = self.policy_loss.function, self._token_weights(inputs, given)
        # A clipped loss is linear in the advantage, so weighting that weights the loss. With none,
        # TRL gives only the KL penalty and a mixture's balancing loss.
        clipped = inputs | {"advantages": given.advantages * (0 if function else weights)}
        loss = self._trl_loss(model, clipped, scores) * inputs["scale"]
        if function and not inputs["filler"]:
            if self.top_entropy_quantile < 1:
                quantile = 1 - self.top_entropy_quantile
                weights = weights * self.get_high_entropy_mask(entropies, given.mask, quantile)
            loss = loss + _token_mean(function(given) * weights, given)
        if bonus := self.settings.entropy_bonus:
            loss = loss + _token_mean(entropy_bonus.loss(bonus, given), given)
        return loss

    def _token_weights(self, inputs: MicroBatch, given: LossInputs) -> Any:
        weights: Any = 1.0
        if (cap := self.settings.importance_limit) and "sampler_logprobs" in inputs:
            weights = importance_weights(given.old_logprobs, inputs["sampler_logprobs"], cap)
        if "rewrite" in inputs:
            weights = torch.where(inputs["rewrite"], rewrite_weights(given.old_logprobs), weights)
        return weights

    def _trl_loss(self, model: torch.nn.Module, inputs: MicroBatch, scores: Any) -> Any:
        """TRL's loss, from `scores` in place of a forward pass of its own."""
        # Otherwise TRL would rescale `num_items_in_batch`, as if it covered other updates too.
        self.args.steps_per_generation = self.current_gradient_accumulation_steps
        self._get_per_token_logps_and_entropies = lambda *_, **__: scores
        try:
            return super().loss(model, inputs)
        finally:
            del self._get_per_token_logps_and_entropies

    @torch.no_grad()
    def _without_gradient(self, inputs: MicroBatch, *, reference: bool = False) -> Any:
        """The log-probabilities and entropies, under the policy or the model that it started as."""
        if reference and not (self.ref_model or self.settings.lora):
            raise InputError(
                "rl.advantage asks for the starting model's log-probabilities, and that model is "
                "not kept. Set rl.kl above 0, however small, or train with rl.lora."
            )
        model = (reference and self.ref_model) or self.model
        with self.model.disable_adapter() if reference and not self.ref_model else nullcontext():
            return self._forward(model, inputs)[:2]

    def _forward(self, model: Any, inputs: MicroBatch, *, aux: bool = False) -> Any:
        """The completions' log-probabilities and entropies, and a mixture's balancing loss."""
        ids, mask = (
            torch.cat([inputs[f"prompt_{kind}"], inputs[f"completion_{kind}"]], dim=1)
            for kind in ("ids", "mask")
        )
        width = inputs["completion_ids"].size(1)
        if self.has_triton or aux:
            # TRL gives the reference model a head that has no entropies, which are then None.
            options = {"compute_entropy": model is not self.ref_model, "compute_aux_loss": aux}
            return super()._get_per_token_logps_and_entropies(model, ids, mask, width, **options)
        # Off a GPU, TRL would compute the logits of prompts and padding too.
        labels = ids.masked_fill(mask == 0, NO_LOSS)
        labels[:, :-width] = NO_LOSS
        batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
        trained = bool(self.settings.entropy_bonus) or not self.policy_loss.skips_zeros
        entropy: Literal["measured", "trained"] = "trained" if trained else "measured"
        chosen, entropies = log_probabilities(model, batch, self.temperature, entropy=entropy).T
        scored = mask[:, -width:].bool()
        spread = partial(chosen.new_zeros(scored.shape).masked_scatter, scored)
        return spread(chosen), spread(entropies if trained else entropies.detach()), None


def _token_mean(losses: torch.Tensor, inputs: LossInputs) -> torch.Tensor:
    """This micro-batch's part of the mean over the update's tokens, before ranks are averaged."""
    return losses.masked_fill(inputs.mask == 0, 0).sum() * world_size() / inputs.tokens
