"""The base class of every trainer."""

from collections.abc import Mapping
from typing import Any

from nightschool.training.distributed.fsdp import Shardable
from nightschool.training.trainer.checkpoints import Resumable
from nightschool.training.trainer.micro_batches import MicroBatching
from nightschool.training.trainer.pass_size import FitsMemory


class BaseTrainer(Shardable, Resumable, FitsMemory, MicroBatching):
    """The mixins of every trainer. List it before TRL's trainer among the base classes."""

    _metrics: Any

    @property
    def has_triton(self) -> bool:
        """Whether TRL's fused head runs on Triton's kernels. Elsewhere it scores prompts too."""
        return bool(self.args.device.type == "cuda")

    def note(self, figures: Mapping[str, float]) -> None:
        """Add metrics to this step's log."""
        for name, value in figures.items():
            self._metrics["train"][name].append(value)
