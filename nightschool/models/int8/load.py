"""Loading a model that will only be run, with integer kernels where it and the device allow."""

from collections.abc import Iterator

import torch
from torch import nn
from transformers import PreTrainedModel

from nightschool.core.errors import InputError
from nightschool.core.host import keep_freed_memory
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import compute_dtype
from nightschool.models.int8.fused_layer import FusedLayer, fuse_layers
from nightschool.models.int8.kernel import Int8Linear, Int8Weight, has_kernels
from nightschool.models.int8.scheme import no_int8
from nightschool.models.io import load_model


def load_for_inference(
    checkpoint: Checkpoint, device: torch.device, *, int8: bool = False
) -> PreTrainedModel:
    """Like `load_model`, for a model that is never trained, saved or moved.

    Where the device has the kernels, a W8A8 checkpoint's layers use them with their own integers
    and scales. `int8` also rounds every other linear layer, the head included, and needs them.
    """
    if int8 and not has_kernels(device):
        raise no_int8(
            "this processor lacks them" if device.type == "cpu" else f"the device is {device.type}"
        )
    model = load_model(checkpoint, device, compute_dtype(device))
    if has_kernels(device):
        use_kernels(model, round_all=int8)
    return model


def use_kernels(model: PreTrainedModel, *, round_all: bool) -> None:
    """Swap in the integer kernels for the layers that have an `int8_scale`, or for all."""
    weights: dict[nn.Module, Int8Weight] = {
        layer: Int8Weight.with_scale(layer, scale)
        if scale is not None
        else Int8Weight.rounded(layer)
        for _, layer in _linear_layers(model)
        if (scale := vars(layer).get("int8_scale")) is not None or round_all
    }
    if round_all and set(weights) <= {model.get_output_embeddings()}:
        raise InputError(
            f"A {model.config.model_type} model has no linear layers to run in int8. "
            "Run `nightschool set synthesize.int8=false`."
        )
    if weights:
        keep_freed_memory()
        fuse_layers(model, weights)
        for name, layer in list(_linear_layers(model)):
            if layer in weights:
                model.set_submodule(name, Int8Linear(layer, weights[layer]))


def runs_in_int8(model: nn.Module) -> bool:
    return any(isinstance(each, FusedLayer | Int8Linear) for each in model.modules())


def _linear_layers(model: nn.Module) -> Iterator[tuple[str, nn.Linear]]:
    # A subclass, such as a router, has a forward pass of its own.
    return ((name, each) for name, each in model.named_modules() if type(each) is nn.Linear)
