"""Where a model runs, and in what precision."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.core.host import available_memory
from nightschool.core.nvidia import visible_gpu

_OLDEST_DRIVER = {"12": 525, "13": 580}
"""The NVIDIA driver that each major version of CUDA needs."""


def choose_device(runtime: RuntimeSettings) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if not present["cuda"] and runtime.device in ("auto", "cuda") and (gpu := visible_gpu()):
        raise InputError(_why_unseen(*gpu))
    if runtime.device == "auto":
        return torch.device(next(name for name in present if present[name]))
    if not present[runtime.device]:
        raise InputError(
            f"runtime.device is {runtime.device}, and PyTorch finds no such device here. "
            "Run `nightschool set runtime.device=auto`."
        )
    return torch.device(runtime.device)


def _why_unseen(gpu: str, driver: int) -> str:
    build = torch.version.cuda
    needed = _OLDEST_DRIVER.get((build or "").partition(".")[0], 0)
    if not build:
        cause = "it is a build without CUDA. Install one with CUDA"
    elif driver < needed:
        cause = (
            f"it is built for CUDA {build}, which needs driver {needed} or later, and this one is "
            f"{driver}. Upgrade the driver, or install a PyTorch that is built for an older CUDA"
        )
    else:
        cause = (
            "CUDA does not start. Check CUDA_VISIBLE_DEVICES, and see what `python -c 'import "
            "torch; torch.cuda.init()'` says"
        )
    return (
        f"This machine has a GPU, {gpu}, that PyTorch {torch.__version__} cannot use: {cause}. To "
        "use the CPU instead, set runtime.device=cpu, or set CUDA_VISIBLE_DEVICES to nothing."
    )


def compute_dtype(device: torch.device) -> torch.dtype:
    """The dtype to compute in. The device decides, since on many CPUs bf16 is 100 times slower."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    if device.type == "mps" and torch.backends.mps.is_macos_or_newer(14, 0):
        return torch.bfloat16
    return torch.float32


def free_training_memory() -> None:
    """Give back what a finished training run holds, which the next model may need."""
    gc.collect()  # A trainer and its model are in reference cycles.
    torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU ran out of memory. MPS, and CUDA's own libraries, say so only in words."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    signs = ("MPS backend out of memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


def free_memory(device: torch.device) -> int:
    """The bytes that this process could still allocate, counting what its allocator has cached."""
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        unclaimed, total = torch.cuda.mem_get_info(index)
        within_reach = unclaimed + torch.cuda.memory_reserved(index)
        # A sleeping vLLM still counts as reserved and allocated, so the sum may pass the total.
        if (share := torch.cuda.get_per_process_memory_fraction(index)) < 1:
            within_reach = min(within_reach, int(share * total))
        return max(0, within_reach - torch.cuda.memory_allocated(index))
    if device.type == "mps":
        # The GPU shares the host's memory, of which Metal lets it have only a part.
        unclaimed = available_memory() + torch.mps.driver_allocated_memory()
        within_reach = min(torch.mps.recommended_max_memory(), unclaimed)
        return max(0, within_reach - torch.mps.current_allocated_memory())
    return max(0, available_memory())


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
