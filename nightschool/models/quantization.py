"""Quantization, by llm-compressor."""

from collections.abc import Sequence

import torch
from compressed_tensors.offload import remove_dispatch
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import PreTrainedModel

from nightschool.chat_format import ChatFormat
from nightschool.config.compression import QuantizeSettings
from nightschool.errors import InputError

GROUP_SIZES = (128, 64, 32, 16)


def quantize_model(
    model: PreTrainedModel,
    chat: ChatFormat,
    calibration: Sequence[Sequence[int]],
    settings: QuantizeSettings,
    stored_as: torch.dtype,
) -> int | None:
    """Quantize the linear layers but the head, in place. Return the group size, if there is one."""
    head = model.get_output_embeddings()
    modules = dict(model.named_modules())
    widths = {
        module.in_features
        for module in modules.values()
        if isinstance(module, torch.nn.Linear) and module is not head
    }
    if not widths:
        raise InputError(
            f"A {model.config.model_type} model has no linear layers to quantize. "
            "Set quantize.enabled=false."
        )
    scheme = preset_name_to_scheme(settings.scheme, ["Linear"])
    scheme.weights.scale_dtype = stored_as
    if scheme.weights.group_size:
        scheme.weights.group_size = group_size(widths)
    modifier = {"gptq": GPTQModifier, "rtn": QuantizationModifier}[settings.method](
        config_groups={"linear": scheme},
        ignore=[name for name, module in modules.items() if module is head],
    )
    rows = [{"input_ids": tokens, "attention_mask": [1] * len(tokens)} for tokens in calibration]
    oneshot(
        model=model,
        processor=chat.tokenizer,
        recipe=modifier,
        dataset=Dataset.from_list(rows) if rows else None,
        num_calibration_samples=len(rows) or 1,
        shuffle_calibration_samples=False,
    )
    remove_dispatch(model)
    size: int | None = scheme.weights.group_size
    return size


def group_size(widths: set[int]) -> int:
    """The largest usual size that divides the width of every layer."""
    for size in GROUP_SIZES:
        if all(width % size == 0 for width in widths):
            return size
    raise InputError(
        f"The model has layers of width {min(widths, key=lambda width: width & -width)}, which do "
        f"not divide into groups of {GROUP_SIZES[-1]}. Set quantize.scheme=W8A8, which has none."
    )
