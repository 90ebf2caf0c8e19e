"""Carrying out a student's plan on a loaded model: its cuts, and the rounding in its training."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from transformers import PreTrainedModel, TrainerCallback

from nightschool.compression.narrow import Channels, keep_channels, strongest_channels
from nightschool.compression.prune import drop_layers, prune
from nightschool.compression.rounding import Rounding, StraightThrough
from nightschool.compression.student_shape import StudentPlan, narrowed_width


@dataclass
class Cuts:
    dropped: list[int] = field(default_factory=list)
    """The numbers of the layers that went."""
    channels: Channels = field(default_factory=list)
    """The MLP channels that stayed, or none if all did."""

    @property
    def key(self) -> list[object]:
        """What identifies the cuts in the key of the training checkpoints."""
        return [self.dropped, self.channels] if self.channels else [self.dropped]


def cut(
    model: PreTrainedModel,
    plan: StudentPlan,
    calibration: Sequence[Sequence[int]],
    device: torch.device,
    measures: bool,
    broadcast: Callable[[Cuts], Cuts],
) -> Cuts:
    """Prune the model in place. One rank `measures` what to cut, and the others copy its cuts."""
    cuts = Cuts()
    if measures and (plan.prune or plan.prune_width):
        torch.nn.Module.to(model, device)
        if plan.prune:
            cuts.dropped = prune(model, plan.prune, calibration)
        if plan.prune_width:
            width = narrowed_width(model.config.to_dict(), plan.prune_width)
            cuts.channels = strongest_channels(model, width, calibration)
        model.cpu()  # Under LoRA, only a narrower copy of it goes to the device.
    cuts = broadcast(cuts)
    if cuts.dropped and not measures:
        drop_layers(model, cuts.dropped)
    if cuts.channels:
        keep_channels(model, cuts.channels)
    return cuts


@contextmanager
def rounding_of(
    model: PreTrainedModel, plan: StudentPlan, stored_as: torch.dtype, seed: int, *, again: bool
) -> Iterator[list[TrainerCallback]]:
    """The callbacks to train with, after which the model is left with its rounded weights.

    `again` says that it has been trained in this way before.
    """
    if not plan.rounding:
        yield []
        return
    rounding = Rounding.of(model, plan.rounding, stored_as)
    if again:
        rounding.unsettle(model, seed)
    yield [StraightThrough(rounding)]
    rounding.settle(model.cpu())
