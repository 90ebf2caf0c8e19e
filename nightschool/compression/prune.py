"""Depth pruning: drop the layers that change the hidden state least."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import cosine_similarity
from transformers import PreTrainedModel

from nightschool.core.errors import InputError


def prune(model: PreTrainedModel, share: float, calibration: Sequence[Sequence[int]]) -> list[int]:
    """Remove about `share` of the layers in place, at least one, and return their numbers."""
    layers = _layers(model)
    count = min(max(1, round(share * len(layers))), len(layers) - 1)
    if not count:
        raise InputError("The model has one layer, so none can be pruned. Set distill.student.")
    influence = layer_influence(model, calibration)
    dropped = sorted(sorted(range(len(layers)), key=influence.__getitem__)[:count])
    drop_layers(model, dropped)
    return dropped


@torch.no_grad()
def layer_influence(model: PreTrainedModel, calibration: Sequence[Sequence[int]]) -> list[float]:
    """One minus the cosine between each layer's input and output, averaged over the tokens."""
    layers = _layers(model)
    totals = [0.0] * len(layers)

    def measure(number: int, _: torch.nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        totals[number] += (1 - cosine_similarity(inputs[0], hidden, dim=-1)).sum().item()

    hooks = [layer.register_forward_hook(partial(measure, n)) for n, layer in enumerate(layers)]
    for tokens in calibration:
        model.base_model(torch.tensor([tokens], device=model.device), use_cache=False)
    for hook in hooks:
        hook.remove()
    return [total / sum(map(len, calibration)) for total in totals]


def drop_layers(model: PreTrainedModel, dropped: Sequence[int]) -> None:
    layers = _layers(model)
    depth = len(layers)
    for number in sorted(dropped, reverse=True):
        del layers[number]
    for number, layer in enumerate(layers):
        for module in layer.modules():
            if hasattr(module, "layer_idx"):  # Its index in the KV cache.
                vars(module)["layer_idx"] = number
    for name, values in list(vars(model.config).items()):
        if isinstance(values, list) and len(values) == depth and "layer" in name:
            setattr(model.config, name, [v for n, v in enumerate(values) if n not in dropped])
    model.config.num_hidden_layers = len(layers)


def _layers(model: PreTrainedModel) -> torch.nn.ModuleList:
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList) and (
            len(module) == model.config.num_hidden_layers
        ):
            return module
    raise InputError(
        f"A {model.config.model_type} model has no list of layers to prune. Set distill.student."
    )
