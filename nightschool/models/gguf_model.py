"""Unpacking a GGUF file's weights into the transformers model that it was made from."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from nightschool.core.errors import InputError
from nightschool.models.checkpoint import TEXT_ONLY, Checkpoint
from nightschool.models.io import empty_model

_UNREAD = ("mistral", "smollm3")
"""The architectures that can be exported, and whose files transformers cannot read."""


def load_gguf(file: Path, source: Checkpoint, dtype: torch.dtype) -> PreTrainedModel:
    """The file's weights, unpacked. llama-server gives no probabilities for a prompt's tokens."""
    # transformers does not read the scaling of positions from a GGUF file.
    config = AutoConfig.from_pretrained(source.folder())
    config = config.get_text_config() if config.model_type in TEXT_ONLY else config
    vars(config).pop("quantization_config", None)
    options = {"config": config, "dtype": dtype, "output_loading_info": True}
    try:
        if config.model_type in _UNREAD:
            empty = empty_model(source)
            weights = _llama_weights(file, empty, dtype)
            loaded: Any = type(empty).from_pretrained(None, state_dict=weights, **options)
        else:
            loaded = AutoModelForCausalLM.from_pretrained(
                file.parent, gguf_file=file.name, **options
            )
    except (OSError, IndexError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{file} does not load: {error} Make it again with `nightschool run quantize --force`."
        ) from error
    model: PreTrainedModel = loaded[0]
    if missing := sorted(loaded[1]["missing_keys"]):
        raise InputError(
            f"{file} lacks {missing[0]} as transformers reads it. Set quantize.gguf=null."
        )
    return model


def _llama_weights(file: Path, empty: Any, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """Read tensors that have Llama's names and layout."""
    import gguf  # Slow to import.

    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, empty.config.num_hidden_layers)
    pairs, weights = empty.model.layers[0].self_attn.head_dim // 2, {}
    for name, _ in empty.named_parameters():
        if tensor := stored.get(str(names.get_name(name, try_suffixes=(".weight",)))):
            values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type), dtype=dtype)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp's RoPE pairs adjacent features, and transformers' a head's two halves.
                values = values.unflatten(0, (-1, pairs, 2)).transpose(1, 2).flatten(0, 2)
            weights[name] = values
    return weights
