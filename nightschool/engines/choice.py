"""Which engine samples a saved model."""

from nightschool.chat_format import ChatFormat
from nightschool.config.general import RuntimeSettings
from nightschool.engines.embedded import EmbeddedEngine
from nightschool.engines.engine import Engine
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device, compute_dtype
from nightschool.models.folder import load_model


def sampled_with(runtime: RuntimeSettings) -> dict[str, str]:
    """The engine and the device that `runtime` comes to here, for a manifest."""
    return {"engine": "torch", "device": choose_device(runtime).type}


def start_engine(checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings) -> Engine:
    device = choose_device(runtime)
    model = load_model(checkpoint, device, compute_dtype(device))
    return EmbeddedEngine(model, chat, runtime.batch_size)
