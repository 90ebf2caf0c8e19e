"""Fitting training to the device's memory, by the size of its passes and gradient checkpointing."""

import logging
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Training
from nightschool.core.console import say
from nightschool.core.errors import NightschoolError
from nightschool.models.device import free_memory, is_out_of_memory
from nightschool.training.distributed.fsdp import is_sharded
from nightschool.training.distributed.ranks import map_over_ranks, rank, world_size
from nightschool.training.memory import USABLE, TrainingMemory
from nightschool.training.trainer.micro_batches import shard_rows

T = TypeVar("T")

_log = logging.getLogger(__name__)


class FitsMemory:
    """A `Trainer` mixin that plans each step's passes from its rows' lengths, before any is run.

    Every rank sees the whole step and the same free memory, and so makes the same plan.
    """

    args: Any
    model: Any
    optimizer: Any
    memory: TrainingMemory
    _planned_checkpointing = False

    def padded_shape(self, rows: Sequence[Any]) -> tuple[int, int]:
        """The sequences of a pass over these `TrainingSample`s, and their padded length."""
        prompt = max(len(row.prompt) for row in rows)
        return len(rows), prompt + max(len(row.completion) for row in rows)

    def shard(self, rows: Sequence[T]) -> list[tuple[Sequence[T], float]]:
        """This rank's part of `rows`, as micro-batches with their weights. See `shard_rows`."""
        if not self._checkpointing and not all(self._fits([row]) for row in rows):
            say("Turning on gradient checkpointing, which the longest rows need to fit in memory.")
            self._planned_checkpointing = True
            self._enable_checkpointing()
        most = self.args.per_device_train_batch_size
        return shard_rows(rows, most, rank(), world_size(), self._fits)

    def training_step(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        """Where the estimate proves too low, try the same passes with gradient checkpointing."""
        while True:
            try:
                return super().training_step(model, *args, **kwargs)  # type: ignore[misc]
            except RuntimeError as error:
                # With several ranks there is no retry, since the others are partway through the
                # step.
                retries = world_size() == 1 and not self.model.is_gradient_checkpointing
                if not (retries and is_out_of_memory(error)):
                    raise
            say("Out of memory. Going on with gradient checkpointing.")
            # A backward pass cut short leaves half a gradient, so the step starts again.
            model.zero_grad()
            self._enable_checkpointing()

    @property
    def _checkpointing(self) -> bool:
        return self.args.gradient_checkpointing or self._planned_checkpointing

    def _enable_checkpointing(self) -> None:
        self.model.gradient_checkpointing_enable({"use_reentrant": False})

    def _fits(self, rows: Sequence[Any]) -> bool:
        need = self.memory.one_pass(*self.padded_shape(rows), checkpointing=self._checkpointing)
        return need <= self._room

    @cached_property
    def _room(self) -> int:
        """The bytes for one pass, measured at the first step, when any judge has been loaded."""
        free = free_memory(self.args.device)
        if self.args.device.type == "cpu":
            free //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        to_come = self.memory.gradients + (0 if self.optimizer.state else self.memory.optimizer)
        own = int(USABLE * free) - to_come
        room = min(map_over_ranks(lambda _: [own], range(world_size())))
        _log.info("Passes are sized for %.1f GB.", room / 1e9)
        return room


def out_of_memory(training: Training, runtime: RuntimeSettings) -> NightschoolError:
    recomputes = runtime.gradient_checkpointing or world_size() == 1
    lora = training.lora
    cures = {
        "lower runtime.micro_batch_size": runtime.micro_batch_size > 1,
        "set runtime.gradient_checkpointing": not recomputes,
        "shard it (docs/distributed-training.md)": not (lora or is_sharded(training, runtime)),
        "train with `lora`": not lora,
        "set `lora.frozen_bits` to 4": lora and lora.frozen_bits > 4,
        "allow fewer tokens": True,
        "use a smaller model": True,
    }
    left = ", or ".join(cure for cure, untried in cures.items() if untried)
    return NightschoolError(f"The device ran out of memory. To make it fit, {left}.")
