"""Faster fp32 linear layers on the CPU, through oneDNN.

PyTorch sends fp32 matrix products to MKL, which runs at about half speed on AMD processors. oneDNN
ships with PyTorch too, but is reached only by private operators, which no other module uses.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from nightschool.core.host import available_memory, keep_freed_memory

FEWEST_WEIGHTS = 2**16
"""The smallest layer that goes through oneDNN. Below it, the call costs more than it saves."""


@contextmanager
def onednn_linear(model: nn.Module) -> Iterator[None]:
    usable = torch.backends.cpu.get_cpu_capability().startswith("AVX") and hasattr(
        torch.ops.mkldnn, "_linear_pointwise"
    )
    layers = [
        module
        for module in model.modules()
        if usable
        and type(module) is nn.Linear
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
        and module.weight.numel() >= FEWEST_WEIGHTS
    ]
    if layers:
        keep_freed_memory()
    for layer in layers:
        layer.__class__ = _Linear
    try:
        yield
    finally:
        for layer in layers:
            layer.__class__ = nn.Linear


@contextmanager
def onednn_inference(model: nn.Module) -> Iterator[None]:
    """Like `onednn_linear` for fixed weights, which are copied once into oneDNN's layout.

    Inside another such context, it uses that one's copies.
    """
    with onednn_linear(model):
        layers = [m for m in model.modules() if isinstance(m, _Linear) and m.packed is None]
        if 3 * sum(layer.weight.nbytes for layer in layers) < available_memory():
            for layer in layers:
                layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 64)
        try:
            yield
        finally:
            for layer in layers:
                vars(layer).pop("packed", None)


class _Linear(nn.Linear):
    packed: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor
        if torch.is_grad_enabled():
            output = _Product.apply(input, self.weight)
        else:
            output = _product(input, self.weight if self.packed is None else self.packed)
        return output if self.bias is None else output + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        return _product(rows, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, weight = context.saved_tensors
        for_rows, for_weight = context.needs_input_grad
        return (
            _product(gradient, weight.T) if for_rows else None,
            _product(gradient.flatten(0, -2).T, rows.flatten(0, -2).T) if for_weight else None,
        )


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
    return result
