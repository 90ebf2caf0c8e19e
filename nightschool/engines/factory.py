"""The choice of engine for a saved model: on this machine, or on a Ray cluster."""

from nightschool.cluster.nodes import survey
from nightschool.cluster.placement import lay_out
from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.local import choose_engine, start_local_engine
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device
from nightschool.types.sampling import Engine


def sampled_with(runtime: RuntimeSettings) -> dict[str, str]:
    """The engine and the device that `runtime` comes to, for a manifest."""
    if runtime.ray_address:
        layout = lay_out(survey(runtime), runtime)
        return {"engine": layout.engine, "device": layout.device, "machine": layout.machine}
    return {"engine": choose_engine(runtime), "device": choose_device(runtime).type}


def start_engine(checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings) -> Engine:
    """The engine holds its memory for as long as something refers to it."""
    if runtime.ray_address:
        layout = lay_out(survey(runtime), runtime)
        from nightschool.engines.ray.pool import RayEngine

        return RayEngine(checkpoint, chat, runtime, layout)
    return start_local_engine(checkpoint, chat, runtime)
