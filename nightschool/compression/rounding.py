"""Quantization-aware training, with the rounding that the exported file will have.

Each format rounds a row's weights in groups, on a grid that the group's extreme weights set. The
export starts from the weights as they are stored, so each is first rounded to the stored dtype.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from transformers import TrainerCallback

from nightschool.compression.schemes import GGUF_BLOCK, group_size


class Rounded(NamedTuple):
    weights: Tensor
    step: Tensor
    """The distance between neighbouring values of each group's grid."""


@dataclass(frozen=True)
class Rounding:
    scheme: str
    """`Q4_0`, `W4A16` or `W4A16_ASYM`."""
    group: int
    stored_as: torch.dtype

    @classmethod
    def of(cls, model: nn.Module, scheme: str, stored_as: torch.dtype) -> "Rounding":
        widths = {layer.in_features for layer in _quantized_layers(model)}
        group = GGUF_BLOCK if scheme == "Q4_0" else group_size(scheme, widths)
        return cls(scheme, group or 0, stored_as)

    def __call__(self, weights: Tensor) -> Tensor:
        """The matrix as the exported file will hold it, in fp32."""
        return self._round(self._groups(weights)).weights.view_as(weights)

    def settle(self, model: nn.Module) -> None:
        """Move the weights onto their grid, so that the saved model is the one that was trained.

        A W4A16 grid has no value at a group's extreme weight, which therefore stays as it is.
        """
        self._move(model, lambda rounded: rounded.weights)

    def unsettle(self, model: nn.Module, seed: int) -> None:
        """Scatter settled weights among the values that round alike, before they train again.

        On its grid, each weight is half a step from any change, which small updates never cover.
        """
        generator = torch.Generator().manual_seed(seed)

        def scattered(rounded: Rounded) -> Tensor:
            offsets = torch.rand(rounded.weights.shape, generator=generator) - 0.5
            return rounded.weights + offsets * rounded.step

        self._move(model, scattered)

    def _move(self, model: nn.Module, where_to: Callable[[Rounded], Tensor]) -> None:
        """Move as many weights as can move without changing the exported file."""
        for layer in _quantized_layers(model):
            groups = self._groups(layer.weight.data)
            rounded = self._round(groups)
            moved = self._stored(where_to(rounded))
            low, high = groups.aminmax(dim=-1, keepdim=True)
            inside = (low < groups) & (groups < high) & (low < moved) & (moved < high)
            cautious = moved.where(inside, groups)
            cautious = cautious.where(self._round(cautious).weights == rounded.weights, groups)
            for proposal in (cautious, moved):
                alike = (self._round(proposal).weights == rounded.weights).all(-1, keepdim=True)
                groups = proposal.where(alike, groups)
            layer.weight.data = groups.view_as(layer.weight).to(layer.weight.dtype)

    def _stored(self, weights: Tensor) -> Tensor:
        return weights.to(self.stored_as).float()

    def _groups(self, weights: Tensor) -> Tensor:
        return self._stored(weights).reshape(-1, self.group)

    def _round(self, groups: Tensor) -> Rounded:
        return _q4_0(groups) if self.scheme == "Q4_0" else _w4(groups, self.scheme, self.stored_as)


class StraightThrough(TrainerCallback):
    """Has each step compute with rounded weights, and apply its gradient to the unrounded ones.

    The weights are swapped in place once a step, so all micro-batches and sampling see the same
    ones, and checkpoints hold the unrounded ones. FSDP splits a matrix by rows, so no group spans
    two ranks.
    """

    def __init__(self, rounding: Rounding) -> None:
        self._rounding = rounding
        self._unrounded: list[tuple[Tensor, Tensor]] = []

    @torch.no_grad()
    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for weights, update in _weights_with_updates(kwargs["model"]):
            self._unrounded.append((weights, weights.clone()))
            if update is None:
                weights.copy_(self._rounding(weights))
            else:  # The adapter adds its update again, to give the rounded sum.
                weights.copy_(self._rounding(weights + update) - update)

    @torch.no_grad()
    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        while self._unrounded:
            weights, unrounded = self._unrounded.pop()
            weights.copy_(unrounded)


def _q4_0(groups: Tensor) -> Rounded:
    """llama.cpp's grid, on which the first weight of the greatest magnitude is -8 steps."""
    low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
    extreme, tied = high.where(high > -low, low), (high == -low)[:, 0]
    extreme[tied] = groups[tied].gather(-1, groups[tied].abs().argmax(-1, keepdim=True))
    step = extreme / -8
    codes = (groups * (1 / step).where(step != 0, 0)).add_(8.5).floor_().clamp_(max=15)
    return Rounded(codes.sub_(8).mul_(step.half()), step.abs())


def _w4(groups: Tensor, scheme: str, stored_as: torch.dtype) -> Rounded:
    from compressed_tensors.quantization import preset_name_to_scheme  # Slow to import.
    from compressed_tensors.quantization.utils import calculate_qparams

    grid = preset_name_to_scheme(scheme, ["Linear"]).weights
    grid.scale_dtype = stored_as
    step, zero = calculate_qparams(groups.amin(-1, True), groups.amax(-1, True), grid)
    codes = (groups / step).add_(zero).round_().clamp_(-8, 7)
    return Rounded(codes.sub_(zero).mul_(step), step)


def _quantized_layers(model: Any) -> list[nn.Linear]:
    """All linear layers but the output head and an adapter's own."""
    head = model.get_output_embeddings()
    return [
        module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and module is not head and ".lora_" not in name
    ]


def _weights_with_updates(model: nn.Module) -> Iterator[tuple[Tensor, Tensor | None]]:
    """This rank's part of each matrix to be rounded, with what its LoRA adapter adds to it."""
    adapters: Any = {m.get_base_layer(): m for m in model.modules() if isinstance(m, LoraLayer)}
    for layer in _quantized_layers(model):
        weights, adapter = layer.weight.data, adapters.get(layer)
        update = adapter.get_delta_weight("default") if adapter else None
        yield weights.to_local() if isinstance(weights, DTensor) else weights, update
