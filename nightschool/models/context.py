"""What a model's config says about the length of its sequences."""

import sys

from transformers import PreTrainedConfig


def context_length(config: PreTrainedConfig) -> int:
    """The most tokens in a sequence. A multimodal model gives it in its text config."""
    return getattr(config.get_text_config(), "max_position_embeddings", sys.maxsize)


def longrope_threshold(config: PreTrainedConfig) -> int | None:
    """The most tokens for which LongRoPE uses its short frequencies, or None without it."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
