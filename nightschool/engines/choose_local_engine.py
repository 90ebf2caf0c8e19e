"""The choice between vLLM and the PyTorch engine, for a model sampled on this machine."""

from importlib.util import find_spec
from typing import Literal

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.engines.torch.engine import TorchEngine
from nightschool.engines.vllm.engine import VllmEngine
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device, compute_dtype
from nightschool.models.io import load_model


def choose_engine(runtime: RuntimeSettings) -> Literal["torch", "vllm"]:
    """The engine for this process. A cluster's workers may be given another."""
    installed = find_spec("vllm") is not None
    if runtime.engine == "auto":
        return "vllm" if installed and choose_device(runtime).type == "cuda" else "torch"
    if runtime.engine == "vllm" and not installed:
        raise InputError(
            "runtime.engine is vllm, and vLLM is not installed. Install Nightschool's `vllm` "
            "extra, which needs Linux and a GPU, or run `nightschool set runtime.engine=auto`."
        )
    return runtime.engine


def start_local_engine(
    checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings
) -> TorchEngine | VllmEngine:
    device = choose_device(runtime)
    if choose_engine(runtime) == "vllm":
        from nightschool.engines.vllm.local import start_vllm

        return start_vllm(checkpoint, chat, runtime, device)
    model = load_model(checkpoint, device, compute_dtype(device))
    return TorchEngine(model, chat, runtime.batch_size)
