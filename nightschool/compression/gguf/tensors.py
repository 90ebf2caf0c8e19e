"""A model's weights, under the names and in the layout that llama.cpp expects."""

from collections.abc import Iterator
from typing import Any

import gguf
import torch
from transformers import PreTrainedModel

from nightschool.compression.gguf.architectures import ARCHITECTURES


def tensor_names(config: Any) -> gguf.TensorNameMap:
    """llama.cpp's name for each of the model's modules."""
    architecture = gguf.MODEL_ARCH[ARCHITECTURES[config.model_type].name.upper()]
    return gguf.get_tensor_name_map(architecture, config.num_hidden_layers)


def tensors(model: PreTrainedModel) -> Iterator[tuple[str, torch.Tensor]]:
    """The weights under llama.cpp's names. A tied head is left out, and llama.cpp ties it too."""
    config, width = model.config, head_width(model.config)
    architecture, names = ARCHITECTURES[config.model_type], tensor_names(config)
    for name, parameter in model.named_parameters():
        layer, _, part = name.rpartition(".")
        weights = parameter.detach()
        if architecture.pairs_adjacent and layer.endswith(("q_proj", "k_proj")):
            weights = weights.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        if architecture.name == "gemma3" and layer.endswith("norm"):
            weights = weights.float() + 1  # Gemma stores how far each gain is from 1.
        yield f"{names[layer]}.{part}", weights
    rope = config.rope_parameters
    if rope.get("rope_type") == "llama3":
        unscaled = rope["rope_theta"] ** -(torch.arange(0, width, 2) / width)
        yield "rope_freqs.weight", unscaled / model.get_buffer("model.rotary_emb.inv_freq")
    if rope.get("rope_type") == "longrope":
        for length in ("long", "short"):
            yield f"rope_factors_{length}.weight", torch.tensor(rope[f"{length}_factor"])


def head_width(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)
