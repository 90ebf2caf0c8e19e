"""How many sampling workers a cluster holds, and what each is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nightschool.cluster.nodes import Node
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.core.host import hardware


@dataclass(frozen=True)
class Layout:
    """How many sampling workers to start, and the engine, GPUs and threads of each."""

    engine: Literal["torch", "vllm"]
    device: str
    workers: int
    gpus: int
    threads: int
    machine: str
    """A description of one worker's hardware."""


def lay_out(nodes: Sequence[Node], runtime: RuntimeSettings) -> Layout:
    settings, device = runtime.cluster, runtime.device
    if device == "auto":
        device = "cuda" if any(node.gpus for node in nodes) else "cpu"
    usable = [node for node in nodes if (node.gpus if device == "cuda" else node.cores)]
    engine = _engine(usable, runtime, device)
    if device == "cuda":
        gpus = runtime.vllm.tensor_parallel if engine == "vllm" else 1
        threads = settings.threads or gpus
        room = [min(node.gpus // gpus, node.cores // threads) for node in usable]
    else:
        gpus = 0
        threads = settings.threads or _most_threads(usable, settings.workers or len(usable))
        room = [node.cores // threads for node in usable]
    if not any(room):
        raise InputError(
            f"A worker needs {threads} CPU and {gpus} GPU, and no node of the cluster has that. "
            "Change runtime.device, runtime.cluster.threads or runtime.vllm.tensor_parallel."
        )
    machines = {
        hardware(f"{gpus} {node.gpu_name}" if gpus else None, threads, node.processor)
        for node, places in zip(usable, room, strict=True)
        if places
    }
    workers = min(settings.workers or sum(room), sum(room))
    return Layout(engine, device, workers, gpus, threads, " or ".join(sorted(machines)))


def _engine(
    nodes: Sequence[Node], runtime: RuntimeSettings, device: str
) -> Literal["torch", "vllm"]:
    lacking = [node.address for node in nodes if "vllm" not in node.versions]
    if runtime.engine == "auto":
        return "vllm" if device == "cuda" and not lacking else "torch"
    if runtime.engine == "vllm" and lacking:
        raise InputError(
            f"runtime.engine is vllm, and vLLM is not installed on the node {lacking[0]}. Install "
            "Nightschool's `vllm` extra there, or run `nightschool set runtime.engine=auto`."
        )
    return runtime.engine


def _most_threads(nodes: Sequence[Node], workers: int) -> int:
    """The most threads per worker at which the nodes still fit `workers` workers."""
    counts = range(1, max((node.cores for node in nodes), default=0) + 1)
    return max((n for n in counts if sum(node.cores // n for node in nodes) >= workers), default=1)
