"""FSDP2: each rank holds a slice of every weight, of its gradient and of the optimiser's state.

accelerate shards only on accelerators. PyTorch's `fully_shard` is called here instead, so that the
code that runs on GPUs is the code that the tests run on CPUs.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import GradientCheckpointingLayer, PreTrainedModel
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Training
from nightschool.models.device import compute_dtype
from nightschool.training.distributed.ranks import is_main_process, world_size
from nightschool.types.sampling import Engine, Request, Sample, Sampling


def is_sharded(training: Training, runtime: RuntimeSettings) -> bool:
    """Whether to shard the model. A LoRA adapter's state is too small to be worth sharding."""
    return runtime.training.sharding == "fsdp" and world_size() > 1 and not training.lora


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """The unsharded tensor. If it is sharded, every rank must call this together."""
    tensor = tensor.detach()
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def laid_out_like(parameter: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of the unsharded `tensor`, split in the same way as `parameter`."""
    if not isinstance(parameter, DTensor) or tensor.shape != parameter.shape:
        return tensor
    layout = parameter.device_mesh, parameter.placements
    return distribute_tensor(tensor, *layout, src_data_rank=None)


def hand_over(model: PreTrainedModel) -> PreTrainedModel:
    """Move the weights into a copy that can be sharded. `model` is empty until `gather`."""
    configs = model.config, getattr(model, "generation_config", None)
    kept: dict[int, Any] = {id(each): each for each in configs}
    kept |= {id(p): torch.nn.Parameter(p.data, p.requires_grad) for p in model.parameters()}
    sharded = deepcopy(model, kept)
    _empty(model)
    return sharded


def gather(
    sharded: torch.nn.Module, model: torch.nn.Module, device: torch.device, dtype: torch.dtype
) -> None:
    """Copy the unsharded weights of `sharded` into `model`. Every rank must call this together."""
    model.to(device)
    for name, parameter in model.named_parameters():
        parameter.data = whole(sharded.get_parameter(name)).to(device, dtype)


def _empty(model: torch.nn.Module) -> None:
    for parameter in model.parameters():
        parameter.data = parameter.new_empty(0)


class GatheringEngine:
    """Gathers the unsharded weights before sampling, so that ranks can sample independently."""

    def __init__(self, engine: Engine, sharded: PreTrainedModel, model: PreTrainedModel) -> None:
        self._engine, self._sharded, self._model = engine, sharded, model

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        gather(
            self._sharded, self._model, self._sharded.device, compute_dtype(self._sharded.device)
        )
        yield from self._engine.generate(requests, sampling)
        _empty(self._model)


class Shardable:
    """A `Trainer` mixin for FSDP. Checkpoints are unsharded, so any number of ranks can resume."""

    args: Any
    lr_scheduler: Any
    model: Any
    optimizer: Any
    sharded = False

    def create_optimizer(self, *args: Any) -> Any:
        """Shard the model, then create the optimiser. Any checkpoint has been loaded by now."""
        if self.sharded:
            mesh = init_device_mesh(self.args.device.type, (world_size(),))
            layers = [m for m in self.model.modules() if isinstance(m, GradientCheckpointingLayer)]
            mixed = MixedPrecisionPolicy(compute_dtype(self.args.device), torch.float32)
            for module in (*reversed(layers), self.model):
                fully_shard(module, mesh=mesh, mp_policy=mixed)
            # Otherwise `Trainer` would wrap the model in DDP.
            self.is_distributed_loading_by_transformers = True
        return super().create_optimizer(*args)  # type: ignore[misc]

    def save_model(self, output_dir: str, **options: Any) -> None:
        if self.sharded:
            options["state_dict"] = _gathered_on_main(self.model.state_dict())
        super().save_model(output_dir, **options)  # type: ignore[misc]

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if not self.sharded:
            super()._save_optimizer_and_scheduler(output_dir)  # type: ignore[misc]
            return
        saved = self.optimizer.state_dict()
        saved["state"] = {n: _gathered_on_main(each) for n, each in sorted(saved["state"].items())}
        if is_main_process():
            torch.save(saved, Path(output_dir, OPTIMIZER_NAME))
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))

    def _load_optimizer_and_scheduler(self, checkpoint: str) -> None:
        if not self.sharded:
            super()._load_optimizer_and_scheduler(checkpoint)  # type: ignore[misc]
            return
        saved = torch.load(Path(checkpoint, OPTIMIZER_NAME), "cpu", mmap=True)
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        for number, state in saved["state"].items():
            state |= {name: laid_out_like(parameters[number], each) for name, each in state.items()}
        self.optimizer.load_state_dict(saved)
        self.lr_scheduler.load_state_dict(torch.load(Path(checkpoint, SCHEDULER_NAME)))


def _gathered_on_main(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    gathered = ((name, whole(tensor)) for name, tensor in tensors.items())
    return {name: tensor.cpu() for name, tensor in gathered if is_main_process()}
