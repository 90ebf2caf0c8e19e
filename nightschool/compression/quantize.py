"""Quantization, by llm-compressor."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from compressed_tensors.compressors import compress_module
from compressed_tensors.offload import offload_module, remove_dispatch, set_onload_device
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modeling.moe.linearize import linearize_moe
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache
from llmcompressor.pipelines.data_free import pipeline as data_free
from llmcompressor.pipelines.sequential import pipeline as sequential
from torch import nn
from transformers import PreTrainedModel

from nightschool.compression.awq import awq_mappings
from nightschool.compression.schemes import group_size, no_linear_layers
from nightschool.core.console import say
from nightschool.core.host import available_memory
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.device import free_memory
from nightschool.models.io import CPU, round_without_bias

_PRESETS = {"FP8": "FP8_DYNAMIC"}
"""Presets that scale activations token by token, so that no calibration set fixes their range."""


def quantize_model(
    model: PreTrainedModel,
    chat: ChatFormat,
    calibration: Sequence[Sequence[int]],
    scheme: str,
    method: str,
    stored_as: torch.dtype,
    device: torch.device = CPU,
    scratch: Path | None = None,
) -> int | None:
    """Quantize every linear layer except the output head, in place, and return the group size.

    The model stays on the host, and one layer at a time goes to `device`. The arithmetic is fp32,
    since bf16 has too few digits to place a weight on an 8-bit grid. Weights that would crowd the
    host's memory in fp32 wait in `scratch`, and the model is then fit only for saving.
    """
    remove_dispatch(linearize_moe(model))  # Makes linear layers of each expert.
    preset = preset_name_to_scheme(_PRESETS.get(scheme, scheme), ["Linear"])
    preset.weights.scale_dtype = stored_as
    preset.weights.group_size = size = group_size(scheme, linear_widths(model))
    head = model.get_output_embeddings()
    recipe: list[Any] = [
        (GPTQModifier if method == "gptq" else QuantizationModifier)(
            config_groups={"linear": preset},
            ignore=[name for name, module in model.named_modules() if module is head],
        )
    ]
    if method == "awq":
        kept_on = _activations_device(model, calibration, device)
        recipe.insert(0, AWQModifier(mappings=awq_mappings(model), offload_device=kept_on))
    rows = [{"input_ids": tokens, "attention_mask": [1] * len(tokens)} for tokens in calibration]
    with _in_float32(model, stored_as, scratch), _computing_on(device), _keeping_rope(model):
        oneshot(
            model=model,
            processor=chat.tokenizer,
            recipe=recipe,
            dataset=None if method == "rtn" else Dataset.from_list(rows),
            num_calibration_samples=len(rows) or 1,
            shuffle_calibration_samples=False,
        )
    # AWQ stubs out the head while a thread prefetches it, and that race can leave the stub behind.
    vars(model.get_output_embeddings()).pop("forward", None)
    # llm-compressor would save a copy of the source's config.json, which may be multimodal.
    model.config.name_or_path = ""
    return size


def linear_widths(model: PreTrainedModel) -> set[int]:
    if not (layers := _linear_layers(model)):
        raise no_linear_layers(model.config.model_type)
    return {layer.in_features for layer in layers}


def _linear_layers(model: PreTrainedModel) -> list[nn.Linear]:
    head = model.get_output_embeddings()
    return [m for m in model.modules() if isinstance(m, nn.Linear) and m is not head]


def _activations_device(
    model: PreTrainedModel, calibration: Sequence[Sequence[int]], device: torch.device
) -> torch.device:
    """Where AWQ keeps a layer's inputs for all the traces, which it reads 20 times over."""
    config = model.config.get_text_config()
    if hasattr(config, "moe_intermediate_size"):  # Every expert sees every token.
        return CPU
    needed = 4 * sum(map(len, calibration)) * (3 * config.hidden_size + max(linear_widths(model)))
    return device if needed < free_memory(device) / 3 else CPU


@contextmanager
def _in_float32(
    model: PreTrainedModel, stored_as: torch.dtype, scratch: Path | None
) -> Iterator[None]:
    if scratch is None or 4 * model.num_parameters() < available_memory() / 2:
        _widen(model)
        yield
        remove_dispatch(model)
        return

    say("The model is large for this machine's memory, so its layers wait on disk.")
    with TemporaryDirectory(dir=scratch) as folder:
        layers = _linear_layers(model)
        for layer in layers:
            offload_module(layer.float(), CPU, "disk", offload_dir=folder)
        _widen(model, but=set(layers))
        yield
        set_onload_device(model, CPU)
        for layer in layers:
            remove_dispatch(layer, onload_tensors=True)
            _pack(layer, stored_as)
        remove_dispatch(model)


def _widen(model: nn.Module, but: Collection[nn.Module] = ()) -> None:
    for module in model.modules():
        if module not in but:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()


def _pack(layer: nn.Module, stored_as: torch.dtype) -> None:
    """Do for one layer what saving would do for all at once."""
    for name, parameter in layer.named_parameters():
        if name != "weight" and parameter.dtype == torch.float32:
            parameter.data = round_without_bias(parameter.data, stored_as)
    compress_module(layer)


@contextmanager
def _computing_on(device: torch.device) -> Iterator[None]:
    """llm-compressor has no option for its device, and takes any GPU that it finds."""
    with ExitStack() as patches:
        for pipeline in (data_free, sequential):
            patches.enter_context(patch.object(pipeline, "get_main_device", lambda: device))
        # AWQ pins its activations, which fails without a GPU and would lock tens of GB with one.
        patches.enter_context(patch.object(IntermediatesCache, "pin_memory", lambda *_: None))
        yield


@contextmanager
def _keeping_rope(model: PreTrainedModel) -> Iterator[None]:
    """Undo what tracing does to longrope, which stores the empty frequencies that it computes."""

    def restore(rope: Any, *_: object) -> None:
        if rope.inv_freq.is_meta:
            rope.register_buffer("inv_freq", frequencies[rope], persistent=False)
            rope.long_inv_freq = None

    ropes = [m for m in model.modules() if getattr(m, "rope_type", None) == "longrope"]
    frequencies = {rope: rope.get_buffer("inv_freq") for rope in ropes}
    with ExitStack() as hooks:
        for rope in ropes:
            hooks.enter_context(rope.register_forward_hook(restore))
        yield
