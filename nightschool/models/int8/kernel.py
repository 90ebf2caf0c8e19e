"""A linear layer whose products are of integers, through the fbgemm kernels that PyTorch ships.

They are reached only by private operators, which no other module uses.

fbgemm multiplies an unsigned activation by a signed weight. Without VNNI it adds each two
neighbouring products in 16 bits, which saturate if the two weights add up to more than 128. So the
kernel is given weights that cannot saturate, and what was taken off them is added back as a sparse
product. The result is exact.

The scaling around a product is NumPy's, whose calls cost a third of PyTorch's.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse._sparsetools import coo_matvec
from torch import Tensor, nn
from torch.nn.functional import pad

LARGEST = 127
"""The integer that the largest activation of a token becomes, as in vLLM."""

LARGEST_PAIR = 128
"""The largest sum of two neighbouring weights for which 255 times that sum fits in 16 bits."""

_PRODUCT = "linear_with_input_q_dq_qweight_dq_output_fp32"
_TINY = 1e-30

_CACHED_TOKENS = 24
"""The sparse product transposes its input and output, which is slow once they outgrow the cache."""

Array = NDArray[np.float32]


def has_kernels(device: torch.device) -> bool:
    return (
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and torch.backends.quantized.engine in ("x86", "fbgemm")
        and hasattr(torch.ops.quantized, _PRODUCT)
    )


class Int8Weight(NamedTuple):
    """A linear layer's weight as `integers * scale[:, None]`, and its bias."""

    integers: Tensor
    scale: Tensor
    bias: Tensor | None = None

    @classmethod
    def with_scale(cls, layer: nn.Linear, scale: Tensor) -> Self:
        """Round the weight. One that was unpacked with this scale gets its integers back."""
        scale = scale.float().flatten()
        integers = layer.weight.detach() / scale.where(scale != 0, 1)[:, None]
        bias = None if layer.bias is None else layer.bias.detach().clone()
        return cls(integers.round_().clamp_(-128, 127).to(torch.int8), scale.clone(), bias)

    @classmethod
    def rounded(cls, layer: nn.Linear) -> Self:
        """Round to the nearest, with the smallest scales under which the kernel cannot saturate."""
        weight = layer.weight.detach()
        largest = torch.maximum(weight.abs().amax(1), _pair_sums(weight).abs_().amax(1))
        # Rounding two weights adds at most 1 to their sum.
        return cls.with_scale(layer, largest / (LARGEST_PAIR - 1))

    @classmethod
    def stacked(cls, weights: Sequence["Int8Weight"]) -> Self:
        """One weight that gives the outputs of all, side by side."""
        biases = [torch.zeros_like(w.scale) if w.bias is None else w.bias for w in weights]
        return cls(
            torch.cat([each.integers for each in weights]),
            torch.cat([each.scale for each in weights]),
            torch.cat(biases) if any(each.bias is not None for each in weights) else None,
        )

    def reordered(self, outputs: Tensor) -> "Int8Weight":
        bias = None if self.bias is None else self.bias[outputs]
        return Int8Weight(self.integers[outputs], self.scale[outputs], bias)


class Int8Product:
    """`tokens @ weight.T + bias`, where each token is rounded to int8 with a scale of its own."""

    def __init__(self, weight: Int8Weight) -> None:
        self._scale = weight.scale.numpy()
        self._bias = None if weight.bias is None else weight.bias.numpy()
        # The operator's Python wrapper would search the arguments of every call for fake ones.
        self._kernel = getattr(torch.ops.quantized, _PRODUCT).default._op

        sums = _pair_sums(weight.integers.to(torch.int16))
        excess = torch.zeros_like(weight.integers)
        excess[:, ::2] = sums - sums.clamp(-LARGEST_PAIR, LARGEST_PAIR)
        self._excess = _SparseProduct(excess) if excess.any() else None
        self._packed = _packed(weight.integers - excess)

    def __call__(self, tokens: Array, divisors: Array | None = None) -> Array:
        """`tokens` has a row for each. They count as divided by `divisors`, which is a column."""
        scales = np.maximum.reduce(np.abs(tokens), axis=1, keepdims=True, initial=_TINY)
        scales /= LARGEST
        integers = tokens / scales
        output = self.of_integers(np.rint(integers, out=integers))
        output *= scales if divisors is None else scales / divisors
        output *= self._scale
        if self._bias is not None:
            output += self._bias
        return output

    def of_integers(self, integers: Array) -> Array:
        """The product with the weight's integers, unscaled. The integers are held in fp32."""
        sums: Array = self._kernel(torch.from_numpy(integers), 1.0, 128, self._packed).numpy()
        if self._excess is not None:
            self._excess.add_to(sums, integers)
        return sums


class _SparseProduct:
    def __init__(self, weight: Tensor) -> None:
        self._matrix = csr_array(weight.numpy(), dtype=np.float32)
        # In the order of their columns, no entry waits for the sum of the one before.
        entries = self._matrix.tocsc().tocoo()
        self._entries = entries.nnz, entries.row, entries.col, entries.data

    def add_to(self, sums: Array, tokens: Array) -> None:
        if len(tokens) == 1:  # SciPy's `@` takes longer to check its arguments than to multiply.
            coo_matvec(*self._entries, tokens, sums)
            return
        for start in range(0, len(tokens), _CACHED_TOKENS):
            part = slice(start, start + _CACHED_TOKENS)
            sums[part] += (self._matrix @ tokens[part].T).T


class Int8Linear(nn.Module):
    """Takes the place of `layer`. It keeps the fp32 weight, which some models' own code reads."""

    def __init__(self, layer: nn.Linear, weight: Int8Weight) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self._product = Int8Product(weight)

    def forward(self, input: Tensor) -> Tensor:
        output = self._product(input.detach().reshape(-1, self.in_features).numpy())
        return torch.from_numpy(output).view(*input.shape[:-1], self.out_features)


def _pair_sums(weight: Tensor) -> Tensor:
    even = pad(weight, (0, weight.size(1) % 2))
    return even[:, ::2] + even[:, 1::2]


def _packed(integers: Tensor) -> object:
    scales, zero_points = torch.ones(len(integers)).double(), torch.zeros(len(integers)).long()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantized tensor creation functions.*deprecated")
        weight = torch._make_per_channel_quantized_tensor(integers, scales, zero_points, 0)
    return torch.ops.quantized.linear_prepack(weight, None)
