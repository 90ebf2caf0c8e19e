"""Which quantization schemes a model's shape allows. Nothing here imports torch."""

from collections.abc import Collection, Mapping
from typing import Any

from nightschool.core.errors import InputError

GROUPED = ("W8A16", "W4A16", "W4A16_ASYM")
"""The schemes with a scale for each group of weights. The others have one for each row."""

GROUP_SIZES = (128, 64, 32, 16)
SMALLEST_GROUP = GROUP_SIZES[-1]

GGUF_BLOCK = 32
"""The weights that share a scale in `Q4_0` and `Q8_0`."""


def check_widths(scheme: str, widths: Collection[int]) -> None:
    uneven = [width for width in widths if width % SMALLEST_GROUP]
    if uneven and scheme in GROUPED:
        raise InputError(
            f"The model has layers of width {min(uneven)}, and {scheme} needs groups of "
            f"{SMALLEST_GROUP}. Set quantize.scheme=W8A8, which has none, or "
            "quantize.enabled=false."
        )


def group_size(scheme: str, widths: Collection[int]) -> int | None:
    """The largest group size that divides every layer's width, or None for an ungrouped scheme."""
    check_widths(scheme, widths)
    dividing = (size for size in GROUP_SIZES if all(width % size == 0 for width in widths))
    return next(dividing) if scheme in GROUPED else None


def configured_widths(config: Mapping[str, Any]) -> set[int]:
    """The widths of the inputs to the linear layers, as far as a config.json tells them."""
    if config.get("model_type") == "gpt2":
        raise no_linear_layers("gpt2")
    widths = [config.get(key) for key in ("hidden_size", "moe_intermediate_size")]
    if not config.get("block_auto_adjust_ff_dim"):  # LFM2 rounds its width up to a round number.
        widths.append(config.get("intermediate_size"))
    if config.get("head_dim") and config.get("num_attention_heads"):
        widths.append(config["head_dim"] * config["num_attention_heads"])
    return {width for width in widths if isinstance(width, int)}


def no_linear_layers(model_type: str) -> InputError:
    return InputError(
        f"A {model_type} model has no linear layers to quantize. Set quantize.enabled=false."
    )
