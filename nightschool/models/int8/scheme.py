"""Which quantized checkpoints the integer kernels can run. This module imports no torch."""

from collections.abc import Mapping
from typing import Any

from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint


def no_int8(cause: str) -> InputError:
    """The refusal of `synthesize.int8` where the kernels cannot run."""
    return InputError(
        "synthesize.int8 needs the embedded engine's integer kernels, which run on an x86 CPU with "
        f"AVX2, and {cause}. Run `nightschool set synthesize.int8=false`, or on such a CPU set "
        "runtime.engine=torch and runtime.device=cpu."
    )


def has_w8a8_layers(checkpoint: Checkpoint) -> bool:
    packing = checkpoint.config().get("quantization_config") or {}
    if packing.get("quant_method") != "compressed-tensors":
        return False
    # A group may also be a preset's name, with the list of its layers.
    return any(
        is_w8a8(group) if isinstance(group, dict) else name.upper() in ("W8A8", "INT8")
        for name, group in (packing.get("config_groups") or {}).items()
    )


def is_w8a8(scheme: Mapping[str, Any]) -> bool:
    """Whether it is symmetric int8, with a scale for each output channel and for each token."""
    weights, inputs = scheme.get("weights"), scheme.get("input_activations")
    return bool(
        _is_int8(weights, "channel")
        and _is_int8(inputs, "token")
        and inputs
        and inputs.get("dynamic")
    )


def _is_int8(rounding: Mapping[str, Any] | None, strategy: str) -> bool:
    """A field that is left out has compressed-tensors' default."""
    wanted = {"num_bits": 8, "type": "int", "symmetric": True}
    if not rounding or any(rounding.get(name, value) != value for name, value in wanted.items()):
        return False
    inferred = "channel" if rounding.get("group_size") == -1 else "tensor"
    return (rounding.get("strategy") or inferred) == strategy
