"""Depth pruning: drop the layers that change the hidden state least."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import cosine_similarity
from transformers import PreTrainedConfig, PreTrainedModel

from nightschool.core.errors import InputError

_LAYER_NUMBERS = ("full_attn_idxs", "mlp_only_layers")
"""The keys of a config.json that list some layers by their numbers."""

_LEADING_LAYERS = ("first_k_dense_replace", "num_dense_layers")
"""The keys that count the layers before the first one with experts."""


def prune(model: PreTrainedModel, share: float, calibration: Sequence[Sequence[int]]) -> list[int]:
    """Remove about `share` of the layers in place, at least one, and return their numbers.

    One layer of each type stays, since the cache of a hybrid model needs them all.
    """
    layers = _layers(model)
    types = getattr(model.config, "layer_types", None) or [None] * len(layers)
    influence = layer_influence(model, calibration)
    ranked = sorted(range(len(layers)), key=influence.__getitem__)
    needed = {types[number]: number for number in ranked}.values()
    spare = [number for number in ranked if number not in needed]
    if not spare:
        raise InputError("The model has no layer to spare for pruning. Set distill.student.")
    dropped = sorted(spare[: max(1, round(share * len(layers)))])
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
    _keep_in_config(model.config, [number for number in range(depth) if number not in dropped])


def _keep_in_config(config: PreTrainedConfig, kept: list[int]) -> None:
    for name, value in list(vars(config).items()):
        if name in _LAYER_NUMBERS and value:
            setattr(config, name, [new for new, old in enumerate(kept) if old in value])
        elif name in _LEADING_LAYERS and value:
            setattr(config, name, sum(old < value for old in kept))
        elif isinstance(value, list) and len(value) == config.num_hidden_layers and "layer" in name:
            setattr(config, name, [value[old] for old in kept])
    config.num_hidden_layers = len(kept)


def _layers(model: PreTrainedModel) -> torch.nn.ModuleList:
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList) and (
            len(module) == model.config.num_hidden_layers
        ):
            return module
    raise InputError(
        f"A {model.config.model_type} model has no list of layers to prune. Set distill.student."
    )
