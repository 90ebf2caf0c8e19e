"""Choosing the engine for a saved model (Ray workers or a local one), and describing the machine.

Modules that import torch are imported late, so that a stage whose samples are all cached starts
quickly.
"""

import os
from typing import Any

from nightschool.cluster.nodes import survey
from nightschool.cluster.placement import lay_out
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.host import hardware, processor
from nightschool.engines.vllm.engine import VllmEngine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.int8.scheme import no_int8
from nightschool.types.sampling import Engine


def start_engine(
    checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings, *, int8: bool = False
) -> Engine:
    """Load the model into an engine. Its memory is freed when the last reference to it goes.

    With `int8`, its linear layers are rounded to int8 as it loads, and run with integer kernels.
    """
    if runtime.ray_address:
        layout = lay_out(survey(runtime), runtime)
        if int8 and (layout.engine, layout.device) != ("torch", "cpu"):
            raise no_int8(f"the cluster's workers would run {layout.engine} on {layout.device}")
        from nightschool.engines.ray.pool import RayEngine

        return RayEngine(checkpoint, chat, runtime, layout, int8=int8)
    from nightschool.engines.choose_local_engine import start_local_engine

    return start_local_engine(checkpoint, chat, runtime, int8=int8)


class EngineReuse:
    """Stands in for `start_engine` where models of one shape are sampled one after another.

    vLLM is slow to start, so it is kept, and given the next model's weights. It holds its memory
    until this object goes, and an engine that was returned earlier must not be used again.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], Any] = {}
        """At most one `VllmEngine`, by its model's config and its runtime settings."""

    def __call__(
        self, checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings
    ) -> Engine:
        config = (checkpoint.folder() / "config.json").read_text()
        key = config, runtime.model_dump_json()
        kept = self._kept.pop(key, None)
        self._kept.clear()
        if kept:
            kept.backend.reload(weights_path=str(checkpoint.folder()))
            kept.chat = chat
        engine: Engine = kept or start_engine(checkpoint, chat, runtime)
        # Two quantized models may be packed differently under one config.
        plain = "quantization_config" not in config
        if plain and isinstance(engine, VllmEngine) and hasattr(engine.backend, "reload"):
            self._kept[key] = engine
        return engine


def sampled_with(runtime: RuntimeSettings) -> dict[str, str]:
    """The engine and the device that `start_engine` would use, as a manifest records them."""
    if runtime.ray_address:
        layout = lay_out(survey(runtime), runtime)
        return {"engine": layout.engine, "device": layout.device, "machine": layout.machine}
    from nightschool.engines.choose_local_engine import choose_engine
    from nightschool.models.device import choose_device

    return {"engine": choose_engine(runtime), "device": choose_device(runtime).type}


def has_int8_kernels(runtime: RuntimeSettings) -> bool:
    """Whether `start_engine` would run a W8A8 model with integer kernels.

    A cluster's processors are taken to have the same instruction set as this machine's.
    """
    where = sampled_with(runtime)
    if (where["engine"], where["device"]) != ("torch", "cpu"):
        return False
    import torch

    from nightschool.models.int8.kernel import has_kernels

    return has_kernels(torch.device("cpu"))


def machine() -> str:
    """Describe this machine's GPU, if it has one, and the CPU cores that this process may use."""
    import torch

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    return hardware(gpu, _cores(), processor())


def cpu_description() -> str:
    return hardware(None, _cores(), processor())


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
