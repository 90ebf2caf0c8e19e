"""Running the real trainers on fake tensors, which have shapes and no values, to count their bytes.

Weights and activations are fake CPU tensors in a GPU's dtypes. Token ids and masks stay real, so
the trainers batch and index as they would. The count leaves out what only a GPU has: its context,
its kernels' workspaces, and the fragments of its allocator.
"""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, PreTrainedConfig, Trainer
from trl.kernels import chunked_logprob

from nightschool.models import onednn
from nightschool.training.trainer import loop, lora, pass_size
from nightschool.training.trainer.base import BaseTrainer

aten = torch.ops.aten

STEPS = 2
"""The optimiser has no state until the first step is over."""

_IN_PLACE_ON_A_GPU = ("_forward_tile", "_backward_tile", "_addmm_fp32")
"""TRL's stand-ins for its Triton kernels, which unlike the kernels take memory of their own."""


class FakeGpu(TorchDispatchMode):
    """Counts the bytes of every storage that an operation makes, until it is freed."""

    def __init__(self, free: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.free, self.used, self.peak = free, 0, 0
        self.passes: list[tuple[int, int, bool]] = []
        """Each pass's sequences and padded tokens, and whether it had gradient checkpointing."""
        self.trainer: Any = None
        self._fake = FakeTensorMode(allow_non_fake_inputs=True)
        self._counted: set[int] = set()

    def model(self, config: PreTrainedConfig, dtype: torch.dtype) -> Any:
        with self._fake:
            return AutoModelForCausalLM.from_config(config, dtype=dtype)

    def train(self, learn: Callable[[], object]) -> None:
        """Call `learn` as if on a GPU with bf16 and `free` bytes, and stop it after `STEPS`."""
        steps = iter(range(1, STEPS))

        def count_step(*_: object) -> None:
            if not next(steps, None):
                raise _EnoughError

        counting = register_optimizer_step_post_hook(count_step)
        with counting, self._as_a_gpu(), self, suppress(_EnoughError):
            learn()
            raise AssertionError(f"Training ended before {STEPS} steps.")

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = self._run(op, args, kwargs or {})
        if self.trainer:
            self._count(output)
        return output

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        if not any(isinstance(each, FakeTensor) for each in tree_leaves(args)):
            is_factory = op in (aten.zeros.default, aten.empty.memory_format)
            dtype = kwargs.get("dtype") or torch.float32
            if is_factory and dtype.is_floating_point and len(args[0]) > 1:
                return self._fake.dispatch(op, (), args, kwargs)
        elif op is aten._local_scalar_dense.default:
            return 1.0 if args[0].is_floating_point() else 1
        elif op is aten.index.Tensor:
            args = args[0], [part for index in args[1] for part in _as_positions(index)]
        return op(*args, **kwargs)

    def _count(self, tensors: object) -> None:
        for tensor in tree_leaves(tensors):
            if isinstance(tensor, torch.Tensor):
                storage = tensor.untyped_storage()
                if id(storage) not in self._counted:
                    self._counted.add(id(storage))
                    self.used += storage.nbytes()
                    weakref.finalize(storage, self._release, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.used)

    def _release(self, key: int, size: int) -> None:
        self._counted.remove(key)
        self.used -= size

    @contextmanager
    def _as_a_gpu(self) -> Iterator[None]:
        train, shard = Trainer.train, BaseTrainer.shard

        def counted_train(trainer: Any, **options: Any) -> None:
            self.trainer = trainer
            for model in vars(trainer).values():
                if isinstance(model, torch.nn.Module):
                    self._count(list(model.parameters()))
            train(trainer, **options)

        def noted_shard(trainer: Any, rows: Any) -> Any:
            # The passes after a step's second repeat it. Only the first finds no gradients.
            parts = shard(trainer, rows)[: 2 if trainer.state.global_step else 1]
            checkpointing = trainer.model.is_gradient_checkpointing
            self.passes += [(*trainer.padded_shape(part), checkpointing) for part, _ in parts]
            return parts

        with ExitStack() as stack:
            for owner, name, value in (
                (Trainer, "train", counted_train),
                (torch.nn.Module, "_apply", lambda module, *_, **__: module),  # Nothing moves.
                (loop._Watch, "on_log", _do_nothing),  # A fake loss has no value.
                (BaseTrainer, "shard", noted_shard),
                (BaseTrainer, "has_triton", True),
                *((chunked_logprob, name, _do_nothing) for name in _IN_PLACE_ON_A_GPU),
                (onednn, "FEWEST_WEIGHTS", math.inf),
                (loop, "compute_dtype", lambda _: torch.bfloat16),
                (lora, "compute_dtype", lambda _: torch.bfloat16),
                (loop, "_fingerprint", id),
                (pass_size, "free_memory", lambda _: self.free - self.used),
            ):
                stack.enter_context(patch.object(owner, name, value))
            yield


def _do_nothing(*_: object, **__: object) -> None:
    pass


class _EnoughError(Exception):
    pass


def _as_positions(index: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    """A real mask as the positions that it selects, which gives a fake result a known shape."""
    if index is None or index.dtype != torch.bool:
        return (index,)
    return index.nonzero(as_tuple=True)
