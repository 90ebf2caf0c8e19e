"""Where a model runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError


def choose_device(runtime: RuntimeSettings) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if runtime.device == "auto":
        return torch.device(next(name for name in present if present[name]))
    if not present[runtime.device]:
        raise InputError(
            f"runtime.device is {runtime.device}, and PyTorch finds no such device here. "
            "Run `nightschool set runtime.device=auto`."
        )
    return torch.device(runtime.device)


def compute_dtype(device: torch.device) -> torch.dtype:
    """The dtype to compute in. The device decides, since on many CPUs bf16 is 100 times slower."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    if device.type == "mps" and torch.backends.mps.is_macos_or_newer(14, 0):
        return torch.bfloat16
    return torch.float32


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep PyTorch from choosing cuDNN for attention, as it does in bf16 on recent GPUs.

    cuDNN plans anew for each shape, and here nearly every forward pass has a new one.
    """
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)
