"""Checks of this machine against the recipe. `run` makes them first, and `doctor` too."""

import shutil
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from nightschool.cluster.connection import check_address, on_other_machines
from nightschool.config.graders import Sandbox
from nightschool.config.lengths import length_warnings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import Settings
from nightschool.core.console import console
from nightschool.core.disk import FULL_BYTES
from nightschool.core.errors import NightschoolError
from nightschool.core.host import total_memory
from nightschool.core.nvidia import visible_gpu
from nightschool.core.stages import MODELS, OPTIONAL, TRAINING
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.figures import size
from nightschool.grading.sandbox.run import require_sandbox

from .doubt import DoubtError
from .footprint import footprint, named_shape
from .memory import Device, check_memory
from .packages import check_bitsandbytes, check_compiler, check_trackers

_GPU_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))
"""The device files of NVIDIA's driver, AMD's and WSL's."""


def quick_checks(workspace: Workspace, settings: Settings, stages: Collection[str]) -> None:
    """Name the device, and check the machine for the `stages` that may have to run.

    On a CPU nothing here imports torch, unless the settings name a tracker or several processes.
    """
    runtime = settings.runtime
    with suppress(DoubtError):
        check_sandbox(settings)
    working = {stage.partition("@")[0] for stage in stages if settings.enabled(stage)}
    if not working & {"difficulty", "synthesize", "evaluate", *OPTIONAL, *MODELS}:
        return
    for stage, warning in length_warnings(settings):
        if stage in stages:
            console.print(f"warning: {warning}")
    if runtime.ray_address:
        check_address(runtime)
        console.print(f"Running on the Ray cluster at {runtime.ray_address}.")
    else:
        console.print(f"Running on {check_device(settings)}")
    if trains_here(runtime):
        check_bitsandbytes(settings, stages)
        check_triton(settings, stages)
        if working & {*TRAINING}:
            check_trackers(settings)
    if not set(stages) & {"difficulty", "synthesize", "select", "scorer", *MODELS}:
        return
    if not on_other_machines(runtime):  # A cluster is joined only by `doctor` and the stages.
        check_training(workspace, settings)
    for check in (check_disk, check_device_memory):
        try:
            check(workspace, settings, stages)
        except DoubtError as doubt:
            console.print(f"warning: {doubt}")


def check_sandbox(settings: Settings) -> str | None:
    sources = [source for source in settings.data.sources if source.grader == "code"]
    sandboxes: dict[str, Sandbox] = {source.path: source.code for source in sources}
    for source in settings.data.sources:
        if source.environment == "python":
            sandboxes[f"the environment of {source.path}"] = source.episodes.python
        if source.grader == "reasoning_gym":
            sandboxes[source.path] = Sandbox()
    if settings.prompt.tools and settings.prompt.tools.python:
        sandboxes["prompt.tools.python"] = settings.prompt.tools.python
    unsafe = [user for user, sandbox in sandboxes.items() if sandbox.unsafe_no_sandbox]
    if len(unsafe) < len(sandboxes):
        require_sandbox()
    if unsafe:
        raise DoubtError(
            f"Programs for {', '.join(unsafe)} can read, change and send whatever you can. "
            "Remove unsafe_no_sandbox unless this machine is disposable."
        )
    return "A program ran under bubblewrap." if sandboxes else None


def trains_here(runtime: RuntimeSettings) -> bool:
    return runtime.training.processes == 1 or not on_other_machines(runtime)


def check_training(workspace: Workspace, settings: Settings) -> str | None:
    ranks = settings.runtime.training
    if ranks.processes == 1:
        return None
    from nightschool.training.distributed.launch import check_ranks

    check_ranks(workspace, settings.runtime)
    return f"There is room for {ranks.processes} processes, with {ranks.sharding}."


def check_disk(workspace: Workspace, settings: Settings, stages: Collection[str]) -> str:
    needs = footprint(workspace, settings)
    outputs = FULL_BYTES + sum(need for stage, need in needs.disk.items() if stage in stages)
    free = shutil.disk_usage(workspace.root).free
    found = (
        f"{size(free)} free, for about {size(outputs)} of outputs and "
        f"{size(needs.checkpoints)} of checkpoints."
    )
    if free < outputs + needs.checkpoints:
        kind = NightschoolError if free < outputs else DoubtError
        raise kind(f"The disk has {found} Free some of it, as `nightschool gc` does.")
    return found


def check_device_memory(
    workspace: Workspace, settings: Settings, stages: Collection[str]
) -> str | None:
    if not trains_here(settings.runtime):
        return None
    kind, engine = _device_and_engine(settings.runtime)
    device = Device(total_memory(), itemsize=4)
    if kind != "cpu":
        import torch

        from nightschool.models.device import compute_dtype

        is_gpu = kind == "cuda"
        memory = torch.cuda.get_device_properties().total_memory if is_gpu else total_memory()
        itemsize = compute_dtype(torch.device(kind)).itemsize
        device = Device(memory, itemsize, is_gpu, has_vllm=is_gpu and engine == "vllm")
    return check_memory(settings, device, partial(named_shape, workspace), stages)


def check_device(settings: Settings) -> str:
    device, engine = _device_and_engine(settings.runtime)
    gpu = visible_gpu() if device == "cuda" else None
    return f"{f'{device} ({gpu[0]})' if gpu else device}, sampling with {engine}."


def check_lengths(settings: Settings) -> None:
    if warnings := [warning for _, warning in length_warnings(settings)]:
        raise DoubtError("\n".join(warnings))


def check_triton(settings: Settings, stages: Collection[str]) -> str | None:
    device, engine = _device_and_engine(settings.runtime)
    trains = any(stage in TRAINING and settings.enabled(stage) for stage in stages)
    return check_compiler() if device == "cuda" and (trains or engine == "vllm") else None


def _device_and_engine(runtime: RuntimeSettings) -> tuple[str, str]:
    """What this machine would use. Where that can only be the CPU, torch is not imported."""
    has_no_gpu = sys.platform == "linux" and not (
        shutil.which("nvidia-smi") or any(map(Path.exists, _GPU_DEVICES))
    )
    is_cpu = runtime.device == "cpu" or (runtime.device == "auto" and has_no_gpu)
    if is_cpu and runtime.engine != "vllm":
        return "cpu", "torch"
    from nightschool.engines.choose_local_engine import choose_engine
    from nightschool.models.device import choose_device

    return choose_device(runtime).type, choose_engine(runtime)
