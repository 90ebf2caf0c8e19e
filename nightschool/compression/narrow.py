"""Width pruning: drop the channels of each MLP that add least to the hidden state."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

Channels = list[list[int]]
"""For each layer, the numbers of some of its MLP's channels."""


def strongest_channels(
    model: PreTrainedModel, width: int, calibration: Sequence[Sequence[int]]
) -> Channels:
    """The `width` most important channels of each layer, in their own order."""
    ranked = (each.argsort(descending=True, stable=True) for each in importance(model, calibration))
    return [sorted(each[:width].tolist()) for each in ranked]


@torch.no_grad()
def importance(model: PreTrainedModel, calibration: Sequence[Sequence[int]]) -> list[Tensor]:
    """For each layer, the squared length of what each channel adds, summed over the tokens."""
    outputs = [mlp.down_proj for mlp in _mlps(model)]
    energies = [torch.zeros(layer.in_features, device=model.device) for layer in outputs]

    def measure(energy: Tensor, _: nn.Module, inputs: tuple[Tensor]) -> None:
        energy += inputs[0].float().square().flatten(0, -2).sum(0)

    pairs = list(zip(outputs, energies, strict=True))
    hooks = [layer.register_forward_pre_hook(partial(measure, energy)) for layer, energy in pairs]
    for tokens in calibration:
        model.base_model(torch.tensor([tokens], device=model.device), use_cache=False)
    for hook in hooks:
        hook.remove()
    return [energy * layer.weight.float().square().sum(0) for layer, energy in pairs]


def keep_channels(model: PreTrainedModel, channels: Channels) -> None:
    """Remove every other channel in place. Each layer must keep equally many."""
    width = model.config.intermediate_size
    for mlp, kept in zip(_mlps(model), channels, strict=True):
        for layer in mlp.children():
            if layer is mlp.down_proj:
                layer.weight.data, layer.in_features = layer.weight.data[:, kept], len(kept)
            elif isinstance(layer, nn.Linear):
                # Phi-3 stacks the gate and the up projection in one layer.
                rows = [start + n for start in range(0, layer.out_features, width) for n in kept]
                for parameter in layer.parameters():
                    parameter.data = parameter.data[rows]
                layer.out_features = len(rows)
    model.config.intermediate_size = len(channels[0])


def _mlps(model: PreTrainedModel) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "down_proj")]
