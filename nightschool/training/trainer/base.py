"""The base class of every trainer, with its fallback to gradient checkpointing."""

from typing import Any

import torch

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Training
from nightschool.core.console import say
from nightschool.core.errors import NightschoolError
from nightschool.training.distributed.fsdp import Shardable, is_sharded
from nightschool.training.distributed.ranks import world_size
from nightschool.training.trainer.checkpoints import Resumable
from nightschool.training.trainer.micro_batches import MicroBatching


class CheckpointWhenNeeded:
    """A `Trainer` mixin that turns gradient checkpointing on when memory runs out."""

    model: Any

    def training_step(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return super().training_step(model, *args, **kwargs)  # type: ignore[misc]
            except torch.OutOfMemoryError:
                # With several ranks there is no retry, since the others are partway through the
                # step.
                if self.model.is_gradient_checkpointing or world_size() > 1:
                    raise
            say("Out of memory. Going on with gradient checkpointing.")
            # A backward pass cut short leaves half a gradient, so the step starts again.
            model.zero_grad()
            self.model.gradient_checkpointing_enable({"use_reentrant": False})


def out_of_memory(training: Training, runtime: RuntimeSettings) -> NightschoolError:
    recomputes = runtime.gradient_checkpointing or world_size() == 1
    cures = {
        "lower runtime.micro_batch_size": runtime.micro_batch_size > 1,
        "set runtime.gradient_checkpointing": not recomputes,
        "shard it (docs/scaling.md)": not (training.lora or is_sharded(training, runtime)),
        "train with `lora`": not training.lora,
        "use a smaller model": True,
    }
    left = ", or ".join(cure for cure, untried in cures.items() if untried)
    return NightschoolError(f"The device ran out of memory. To make it fit, {left}.")


class BaseTrainer(Shardable, Resumable, CheckpointWhenNeeded, MicroBatching):
    """The mixins of every trainer. List it before TRL's trainer among the base classes."""
