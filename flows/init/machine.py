"""This machine, and the largest base model that it can train."""

import os
from dataclasses import dataclass

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.host import total_memory

TRAINING_BYTES = 16
"""The bytes for each weight in full training: itself, its gradient and Adam's two moments."""


@dataclass(frozen=True)
class Machine:
    memory: int
    """The bytes of the device that trains."""
    cores: int
    gpu: str | None = None
    """The name of the CUDA device. Any other machine is sized as a CPU."""
    has_int8_kernels: bool = False

    def __str__(self) -> str:
        device = self.gpu or f"{self.cores} CPU {'core' if self.cores == 1 else 'cores'}"
        return f"{device} with {self.memory / 1e9:.0f} GB"


@dataclass(frozen=True)
class Model:
    """A base model. Its figures are written here, since `init` asks no hub."""

    name: str
    weights: float
    activation_bytes: float
    """About what each token of a micro-batch takes in training."""
    learning_rate: float
    context: int = 8192


SMALL = Model("HuggingFaceTB/SmolLM2-135M-Instruct", 135e6, 3e6, 3e-4)
MEDIUM = Model("HuggingFaceTB/SmolLM2-360M-Instruct", 362e6, 4e6, 2e-4)
LARGE = Model("HuggingFaceTB/SmolLM2-1.7B-Instruct", 1711e6, 8e6, 5e-5)


def this_machine() -> Machine:
    import torch

    from nightschool.models.device import choose_device
    from nightschool.models.int8.kernel import has_kernels

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = choose_device(RuntimeSettings())
    if device.type != "cuda":
        return Machine(total_memory(), cores or 1, has_int8_kernels=has_kernels(device))
    gpu = torch.cuda.get_device_properties(0)
    return Machine(gpu.total_memory, cores or 1, gpu.name)


def base_model(machine: Machine, *, writes_prose: bool) -> Model:
    """The largest model whose training leaves 40% of a GPU for activations and sampling.

    A model that gives only short answers has little use for the largest.
    """
    offered = (LARGE, MEDIUM) if writes_prose else (MEDIUM,)
    fitting = (each for each in offered if TRAINING_BYTES * each.weights <= 0.6 * machine.memory)
    return next(fitting, SMALL) if machine.gpu else SMALL


def teacher_model(machine: Machine) -> Model:
    """A teacher is only run, at 2 bytes a weight on a GPU. A CPU is too slow for the largest."""
    return LARGE if machine.gpu and 2 * LARGE.weights <= 0.6 * machine.memory else MEDIUM


def micro_batch_size(machine: Machine, model: Model, tokens: int, batch_size: int) -> int:
    """The most examples of `tokens` that fit in half of what the model leaves, as a power of 2."""
    spare = (machine.memory - TRAINING_BYTES * model.weights) / 2
    fitting = max(1, int(spare / (model.activation_bytes * tokens)))
    return min(batch_size, 1 << fitting.bit_length() - 1)
