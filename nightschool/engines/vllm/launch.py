"""Starting vLLM: its arguments, its environment, and a model path that its compile cache knows."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from vllm import LLM, envs

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import NightschoolError
from nightschool.core.hashing import digest
from nightschool.models.vision.tokens import ImageTokens

_BLACKWELL = (10, 0)
_CUTLASS_INT8 = "CutlassInt8ScaledMMLinearKernel"


def launch(
    folder: Path,
    runtime: RuntimeSettings,
    device: torch.device,
    images: ImageTokens | None = None,
    **arguments: Any,
) -> LLM:
    """Start vLLM on the model in `folder`, to take and give token ids, and any images."""
    _prepare_environment(device)
    if images:
        arguments["mm_processor_kwargs"] = images.family.processor_options()
        arguments["limit_mm_per_prompt"] = {"video": 0}
    with _stable_path(folder) as path:
        try:
            return LLM(
                str(path),
                skip_tokenizer_init=not images,
                # Otherwise Gemma 3 and Qwen3.5 load a vision tower, and want an image processor.
                language_model_only=not images,
                generation_config="vllm",
                # The default gives log-probabilities from before the temperature.
                logprobs_mode="processed_logprobs",
                max_num_seqs=runtime.batch_size,
                enable_prefix_caching=True,
                enforce_eager=device.type != "cuda",
                **arguments,
            )
        except Exception as error:  # vLLM reports a worker's failure as a bare Exception.
            raise NightschoolError(
                f"vLLM could not start: {str(error).rstrip('.')}. The stage's log has more. Change "
                "the settings under runtime.vllm, or run `nightschool set runtime.engine=torch`."
            ) from error


def _prepare_environment(device: torch.device) -> None:
    # This process has already queried CUDA, after which a forked child cannot use it.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    # The scheduler stays in this process, and any workers end when it does. In a process of its
    # own, the scheduler would outlive a `kill -9` and keep them on the GPU.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= _BLACKWELL:
        # vLLM would choose this kernel for W8A8, though it has no build of it for Blackwell.
        disabled = {*os.environ.get("VLLM_DISABLED_KERNELS", "").split(","), _CUTLASS_INT8}
        os.environ["VLLM_DISABLED_KERNELS"] = ",".join(sorted(disabled - {""}))


@contextmanager
def _stable_path(folder: Path) -> Iterator[Path]:
    """A link to `folder`, whose path is the same for every model with the same config.

    vLLM keys its compiled graphs by the model's path, and so would compile each stage's model and
    each candidate anew. It reads the files only as it starts, and until then the link is locked.
    """
    # Each GPU has links of its own, so that the workers of a node do not start one after another.
    place = socket.gethostname(), *map(os.environ.get, ("CUDA_VISIBLE_DEVICES", "LOCAL_RANK"))
    name = digest((folder / "config.json").read_text(), place)[:16]
    link = Path(envs.VLLM_CACHE_ROOT, "nightschool", name)
    link.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(link.with_suffix(".lock")):
        link.unlink(missing_ok=True)
        link.symlink_to(folder.resolve())
        try:
            yield link
        finally:
            link.unlink()
