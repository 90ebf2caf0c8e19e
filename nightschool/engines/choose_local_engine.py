"""The choice between vLLM and the PyTorch engine, for a model sampled on this machine."""

from importlib.util import find_spec
from typing import Literal

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.engines.torch.engine import TorchEngine
from nightschool.engines.vllm.engine import VllmEngine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device
from nightschool.models.int8.load import load_for_inference
from nightschool.models.int8.scheme import no_int8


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
    checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings, *, int8: bool = False
) -> TorchEngine | VllmEngine:
    device = choose_device(runtime)
    if choose_engine(runtime) == "vllm":
        if int8:
            raise no_int8("the engine is vLLM")
        from nightschool.engines.vllm.local import start_vllm

        return start_vllm(checkpoint, chat, runtime, device)
    model = load_for_inference(checkpoint, device, int8=int8)
    return TorchEngine(model, chat, runtime.batch_size)
