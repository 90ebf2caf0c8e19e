"""A student's plan, and which cuts a model's config.json allows. Nothing here imports torch."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from nightschool.compression.schemes import GGUF_BLOCK, SMALLEST_GROUP
from nightschool.config.stages.compression import DistillSettings
from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.shape import ModelShape

GATED_MLPS = (
    "gemma2",
    "gemma3_text",
    "llama",
    "mistral",
    "phi3",
    "qwen2",
    "qwen2_5_vl_language",
    "qwen2_5_vl_text",
    "qwen3",
    "qwen3_5_text",
    "smollm3",
)
"""The architectures whose every layer has one gated MLP, of the width `intermediate_size`."""

_LARGEST_GROUP = 256
"""The weights in a block of llama.cpp's K-quants. Every other quantizer's group divides it."""


@dataclass(frozen=True)
class StudentPlan:
    """The settings of distill that make a student smaller. They are the user's, or a budget's."""

    prune: float = 0.0
    prune_width: float = 0.0
    vocabulary: int | None = None
    rounding: str | None = None

    @classmethod
    def of(cls, settings: DistillSettings) -> Self:
        prune = 0.0 if settings.student else settings.prune
        return cls(prune, settings.prune_width, settings.vocabulary, settings.rounding)

    def __str__(self) -> str:
        return (
            ", ".join(f"{key}={value}" for key, value in asdict(self).items() if value) or "uncut"
        )

    def trims(self, model: Checkpoint) -> bool:
        return 0 < (self.vocabulary or 0) < ModelShape.of(model.config()).vocabulary


def shape_record(config: Mapping[str, Any]) -> dict[str, Any]:
    shape = ModelShape.of(config)
    return {"layers": shape.layers, "mlp_width": shape.inner_width, "vocabulary": shape.vocabulary}


def can_drop_layers(config: Mapping[str, Any]) -> bool:
    uneven = config.get("decoder_sparse_step", 1) != 1
    return not (uneven or config.keys() & {"text_config", "per_layer_config"})


def can_narrow(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") in GATED_MLPS


def channel_multiple(shape: ModelShape) -> int:
    """What a narrowed MLP's width must divide by, to suit every group size that the model did."""
    return math.gcd(shape.width, shape.inner_width, _LARGEST_GROUP)


def narrowed_width(config: Mapping[str, Any], share: float) -> int:
    """The width of the MLPs without about `share` of their channels. Some always go."""
    shape = ModelShape.of(config)
    multiple = channel_multiple(shape)
    if not can_narrow(config) or shape.inner_width == multiple:
        raise InputError(
            f"The student's MLPs cannot be narrowed. They must be wider than {multiple} "
            f"channels, and of one of these architectures: {', '.join(GATED_MLPS)}. Set "
            "distill.prune_width=0."
        )
    dropped = max(1, round(share * shape.inner_width / multiple))
    return max(multiple, shape.inner_width - dropped * multiple)


def check_rounding(model: Checkpoint, scheme: str) -> None:
    config = model.text_config()
    shape, block = ModelShape.of(config), GGUF_BLOCK if scheme == "Q4_0" else SMALLEST_GROUP
    uneven = any(width % block for width in shape.input_widths)
    if shape.experts > 1 or config.get("model_type") == "gpt2" or uneven:
        raise InputError(
            f"{model.location} cannot be trained with the rounding of {scheme}, which needs linear "
            f"layers whose widths divide by {block}, and no experts. Set distill.rounding=null."
        )
