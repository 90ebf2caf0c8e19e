"""Models with the shapes of published ones and random weights, to test and time without a hub."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig

from nightschool.examples.tiny_model import byte_tokenizer
from nightschool.models.checkpoint import Checkpoint

_SIZES = (
    "model_type",
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "tie_word_embeddings",
)

SHAPES = {
    "SmolLM2-135M": ("llama", 49152, 576, 1536, 30, 9, 3, 64, True),
    "Qwen2.5-0.5B": ("qwen2", 151936, 896, 4864, 24, 14, 2, 64, True),
    "Qwen2.5-1.5B": ("qwen2", 151936, 1536, 8960, 28, 12, 2, 128, True),
    "Qwen2.5-7B": ("qwen2", 152064, 3584, 18944, 28, 28, 4, 128, False),
    "Qwen3-0.6B": ("qwen3", 151936, 1024, 3072, 28, 16, 8, 128, True),
    "Qwen3-1.7B": ("qwen3", 151936, 2048, 6144, 28, 16, 8, 128, True),
    "Qwen3-8B": ("qwen3", 151936, 4096, 12288, 36, 32, 8, 128, False),
}


def shape_config(shape: str) -> PreTrainedConfig:
    sizes: dict[str, Any] = dict(zip(_SIZES, SHAPES[shape], strict=True))
    eos = byte_tokenizer().eos_token_id
    return AutoConfig.for_model(
        **sizes, max_position_embeddings=32768, bos_token_id=None, eos_token_id=eos
    )


def write_random_model(shape: str, folder: Path) -> Checkpoint:
    """Save a model in bf16. Its tokenizer has a token for each byte, and decodes no others."""
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(shape_config(shape)).bfloat16().save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return Checkpoint(str(folder), None, shape)
