"""Splitting a step's rows among the ranks, and each rank's share into micro-batches.

`Trainer` would give every rank equally many rows, by repeating some, and so change the gradient.
Here it hands each rank the whole step, and leaves the splitting to `MicroBatching`.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader
from transformers import Trainer

T = TypeVar("T")

MicroBatch = dict[str, Any]
"""The inputs of one forward and backward pass, and the `weight` of its loss."""


def shard_rows(
    rows: Sequence[T], most: int, place: int, ranks: int, fits: Callable[[Sequence[T]], bool]
) -> list[tuple[Sequence[T], float]]:
    """The micro-batches of rank `place`, each of at most `most` rows and with the weight 1 or 0.

    Ranks communicate in every micro-batch, so all get equally many, of equal sizes. A rank that
    has no row left for the last one repeats another rank's row, with the weight 0. A micro-batch of
    several rows is one that `fits`.
    """
    micro_batches = []
    while rows:
        width = max(1, min(most, len(rows) // ranks))
        while width > 1 and not all(fits(rows[n * width : (n + 1) * width]) for n in range(ranks)):
            width -= 1
        own = rows[place * width : (place + 1) * width]
        micro_batches.append((own, 1.0) if own else (rows[:1], 0.0))
        rows = rows[ranks * width :]
    return micro_batches


class MicroBatching:
    """A `Trainer` mixin in which gradients add over micro-batches, and average over ranks."""

    accelerator: Any
    args: Any
    train_dataset: Any
    loss_is_scaled_for_ga = True

    def __init__(self, *, batch_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.batch_size = batch_size

    def micro_batches(self, rows: Sequence[Any]) -> list[MicroBatch]:
        """This rank's micro-batches for the step that has these rows."""
        raise NotImplementedError

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        items = inputs.get("num_items_in_batch")
        return super().compute_loss(model, inputs, num_items_in_batch=items)  # type: ignore[misc]

    def get_train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.train_dataset, self.batch_size, collate_fn=list)

    def training_step(self, model: torch.nn.Module, rows: Sequence[Any], *_: object) -> Any:
        micro_batches = self.micro_batches(rows)
        self.current_gradient_accumulation_steps = len(micro_batches)
        total = torch.zeros((), device=self.args.device)
        for inputs in micro_batches:
            with nullcontext() if inputs is micro_batches[-1] else self.accelerator.no_sync(model):
                total += super().training_step(model, inputs, None)  # type: ignore[misc]
        if not micro_batches:  # The optimiser expects a gradient, even one of zeros.
            smallest = min((p for p in model.parameters() if p.requires_grad), key=torch.numel)
            smallest.grad = torch.zeros_like(smallest)
        return total

    def compute_loss(self, model: torch.nn.Module, inputs: MicroBatch, **_: object) -> Any:
        unweighted = {name: value for name, value in inputs.items() if name != "weight"}
        return self.loss(model, unweighted) * inputs["weight"]

    def _prepare_inputs(self: Any, inputs: MicroBatch) -> MicroBatch:
        """Move the inputs to the device and no more. Some of TRL's trainers would sample here."""
        return Trainer._prepare_inputs(self, inputs)
