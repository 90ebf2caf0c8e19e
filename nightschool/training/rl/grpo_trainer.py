"""TRL's GRPO trainer, given rows with their advantages. It keeps the loss and the optimiser.

TRL has no public hook for choosing rollouts or advantages, so this module, and no other, overrides
the private methods of `GRPOTrainer`.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOConfig, GRPOTrainer

from nightschool.config.rl import RlSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.models.chat_template import ChatFormat
from nightschool.training.distributed.ranks import is_main_process, world_size
from nightschool.training.rl.algorithms import OBJECTIVES
from nightschool.training.rl.collector import TrainingSample
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.examples import NO_LOSS
from nightschool.training.trainer.loop import arguments, on_one_device
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.packing import PACKABLE, at_labels


class Supply(Protocol):
    def rows(self, step: int) -> list[list[TrainingSample]]:
        """Group by group, sampled from the policy as it is now. The same on every rank."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


class GrpoTrainer(BaseTrainer, GRPOTrainer):  # type: ignore[misc]
    """A step of ours samples once, and shares its groups among one or more of TRL's steps."""

    def __init__(
        self,
        policy: torch.nn.Module,
        supply: Supply,
        chat: ChatFormat,
        settings: RlSettings,
        runtime: RuntimeSettings,
        seed: int,
    ) -> None:
        self.supply, self.chat = supply, chat
        self.updates = settings.updates_per_step
        self._passes: list[list[MicroBatch]] = []
        self._sampled_at = -1
        self._largest_norm = 0.0
        groups = math.ceil(settings.problems_per_step / self.updates)
        size = settings.keep_rollouts or settings.rollouts
        config = GRPOConfig(
            **arguments(settings, runtime, seed, groups * size) | {"logging_steps": self.updates},
            **OBJECTIVES[settings.method].loss,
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

    def note(self, figures: Mapping[str, float]) -> None:
        """Add to this step's log."""
        for name, value in figures.items():
            self._metrics["train"][name].append(value)

    def save_model(self, output_dir: str, **options: Any) -> None:
        super().save_model(output_dir, **options)
        if is_main_process():
            self.supply.save(Path(output_dir))

    def train(self, resume_from_checkpoint: str | None) -> None:
        if resume_from_checkpoint:
            self.supply.load(Path(resume_from_checkpoint))
        super().train(resume_from_checkpoint=resume_from_checkpoint)

    def _maybe_log_save_evaluate(self, loss: Any, norm: Any, *args: Any, **kwargs: Any) -> None:
        """`Trainer` would log only the last update's norm, and that update may have no rows."""
        first = (self.state.global_step - 1) % self.updates == 0
        self._largest_norm = float(np.maximum(float(norm or 0), 0 if first else self._largest_norm))
        super()._maybe_log_save_evaluate(loss, self._largest_norm, *args, **kwargs)

    def passes(self, rows: object) -> list[MicroBatch]:
        step, update = divmod(int(self.state.global_step), self.updates)
        if self._sampled_at != step:
            self._groups, self._passes, self._sampled_at = self.supply.rows(step), [], step
        if not self._passes:  # Apart from sampling, since this is tried again if memory runs out.
            self._passes = [
                self._passes_of(self._groups[number :: self.updates], on_policy=not number)
                for number in range(self.updates)
            ]
        return self._passes[update]

    def _passes_of(
        self, groups: Sequence[Sequence[TrainingSample]], *, on_policy: bool
    ) -> list[MicroBatch]:
        """Rows without an advantage add nothing to the gradient, and only count in its mean.

        A group's rows stay side by side, where they can share their prompt.
        """
        size = self.args.per_device_train_batch_size
        rows = [row for group in groups for row in group]
        # With nothing to learn, one pass still measures the entropy.
        taught = [row for row in rows if row.advantage or self.beta] or rows[:size]
        tokens = torch.tensor(sum(sum(row.own) for row in rows), device=self.args.device)
        parts, passes = self.dealt(taught), []
        for part, weight in parts:
            # DAPO's loss is a share of `tokens`. The others are means over rows, passes and ranks.
            if self.loss_type != "dapo":
                weight *= len(part) * len(parts) * world_size() / len(rows)
            inputs = self._tensors(part) | {"num_items_in_batch": tokens, "weight": weight}
            if not on_policy:
                inputs["old_per_token_logps"] = self._log_probabilities(self.model, inputs)
            if self.beta:
                with nullcontext() if self.ref_model else self.model.disable_adapter():
                    reference = self.ref_model or self.model
                    inputs["ref_per_token_logps"] = self._log_probabilities(reference, inputs)
            passes.append(inputs)
        return passes

    def _tensors(self, rows: Sequence[TrainingSample]) -> MicroBatch:
        batch = {"advantages": torch.tensor([row.advantage for row in rows])}
        for name, side in (("prompt", "left"), ("completion", "right")):
            ids = [torch.tensor(getattr(row, name), dtype=torch.long) for row in rows]
            batch[f"{name}_ids"] = pad_sequence(ids, True, self.chat.pad_token, side)
            batch[f"{name}_mask"] = pad_sequence(list(map(torch.ones_like, ids)), True, 0, side)
        batch["tool_mask"] = pad_sequence([torch.tensor(row.own).long() for row in rows], True)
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
        # Or TRL would take `num_items_in_batch` to count the tokens of other updates too.
        self.args.steps_per_generation = self.current_gradient_accumulation_steps
        return super().loss(model, inputs)

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: torch.Tensor, mask: torch.Tensor, width: int, **kwargs: Any
    ) -> Any:
        """TRL's own is fused for a GPU. Elsewhere it computes logits for every prompt and pad."""
        if ids.is_cuda or self.model.config.model_type not in PACKABLE:
            return super()._get_per_token_logps_and_entropies(model, ids, mask, width, **kwargs)
        labels = ids.masked_fill(mask == 0, NO_LOSS)
        labels[:, :-width] = NO_LOSS
        batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
        tokens, logits = at_labels(model, self.model.config, batch)
        logps = (logits.float() / self.temperature).log_softmax(-1)
        chosen = logps.gather(-1, tokens[:, None])[:, 0]
        entropies = torch.special.entr(logps.detach().exp()).sum(-1)
        scored = mask[:, -width:].bool()
        blank = logps.new_zeros(scored.shape)
        return blank.masked_scatter(scored, chosen), blank.masked_scatter(scored, entropies), None
