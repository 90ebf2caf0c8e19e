"""Quantization, by llm-compressor."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from unittest.mock import patch

import torch
from compressed_tensors.offload import remove_dispatch
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache
from transformers import PreTrainedModel

from nightschool.compression.schemes import GROUPED, check_widths, no_linear_layers
from nightschool.models.chat_template import ChatFormat

GROUP_SIZES = (128, 64, 32, 16)

_PRESETS = {"FP8": "FP8_DYNAMIC"}
"""Presets that scale activations token by token, so that no calibration set fixes their range."""


def quantize_model(
    model: PreTrainedModel,
    chat: ChatFormat,
    calibration: Sequence[Sequence[int]],
    scheme: str,
    method: str,
    stored_as: torch.dtype,
) -> None:
    """Quantize every linear layer except the output head, in place."""
    preset = preset_name_to_scheme(_PRESETS.get(scheme, scheme), ["Linear"])
    preset.weights.scale_dtype = stored_as
    preset.weights.group_size = group_size(scheme, linear_widths(model))
    head = model.get_output_embeddings()
    rounding = (GPTQModifier if method == "gptq" else QuantizationModifier)(
        config_groups={"linear": preset},
        ignore=[name for name, module in model.named_modules() if module is head],
    )
    rows = [{"input_ids": tokens, "attention_mask": [1] * len(tokens)} for tokens in calibration]
    with nullcontext() if torch.cuda.is_available() else _without_pinning():
        oneshot(
            model=model,
            processor=chat.tokenizer,
            recipe=[AWQModifier(), rounding] if method == "awq" else rounding,
            dataset=None if method == "rtn" else Dataset.from_list(rows),
            num_calibration_samples=len(rows) or 1,
            shuffle_calibration_samples=False,
        )
    remove_dispatch(model)


def linear_widths(model: PreTrainedModel) -> set[int]:
    head = model.get_output_embeddings()
    layers = [m for m in model.modules() if isinstance(m, torch.nn.Linear) and m is not head]
    if not layers:
        raise no_linear_layers(model.config.model_type)
    return {layer.in_features for layer in layers}


def group_size(scheme: str, widths: Collection[int]) -> int | None:
    """The largest group size that divides every layer's width, or None for an ungrouped scheme."""
    check_widths(scheme, widths)
    dividing = (size for size in GROUP_SIZES if all(width % size == 0 for width in widths))
    return next(dividing) if scheme in GROUPED else None


def _without_pinning() -> AbstractContextManager[object]:
    """Stop AWQ from pinning its activations in memory, which fails without a GPU."""
    return patch.object(IntermediatesCache, "pin_memory", lambda *_: None)
