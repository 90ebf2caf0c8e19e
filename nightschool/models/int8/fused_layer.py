"""Llama's decoder layer with int8 products, in as few operations as it can have.

For one request at a time, a small model spends longer on calling operations than on their
arithmetic. So queries, keys and values come from one product, as do the MLP's gate and input.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from math import sqrt
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from nightschool.models.int8.kernel import Array, Int8Product, Int8Weight

ARCHITECTURES = frozenset({"llama", "mistral", "qwen2", "qwen3", "smollm3"})
"""Those whose layers are tested to compute what `FusedLayer` does."""

Rotations = NDArray[np.complex64]


def fuse_layers(model: Any, weights: Mapping[nn.Module, Int8Weight]) -> None:
    """Replace the decoder's layers, if the architecture suits and every linear one has a weight."""
    if model.config.model_type not in ARCHITECTURES or model.config.hidden_act != "silu":
        return
    decoder = model.get_decoder()
    if all(each in weights for each in decoder.layers.modules() if isinstance(each, nn.Linear)):
        for number, layer in enumerate(decoder.layers):
            decoder.layers[number] = FusedLayer(layer, weights)
        decoder.rotary_emb.register_forward_hook(_as_rotations)


class FusedLayer(nn.Module):
    def __init__(self, layer: Any, weights: Mapping[nn.Module, Int8Weight]) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self._config, self._number = attention.config, attention.layer_idx
        size: int = attention.head_dim
        query, key, value = (weights[getattr(attention, f"{name}_proj")] for name in "qkv")
        ends = accumulate((len(each.scale) // size for each in (query, key, value)), initial=0)
        self._parts = [slice(*bounds) for bounds in pairwise(ends)]
        """Which heads of the first product are queries, keys and values."""
        self._head_size = size

        # RoPE turns each feature of a head's first half together with one of its second half. As
        # neighbours they are a complex number, and turning is one multiplication.
        paired = torch.arange(size).view(2, -1).T.flatten()
        query, key = (
            each.reordered(torch.arange(len(each.scale)).view(-1, size)[:, paired].flatten())
            for each in (query, key)
        )
        self._attention_norm = _RmsNorm(layer.input_layernorm)
        self._query_key_value = Int8Product(Int8Weight.stacked([query, key, value]))
        self._head_norms = [
            _RmsNorm(getattr(attention, name), paired)
            for name in ("q_norm", "k_norm")
            if hasattr(attention, name)
        ]
        self._uses_rope = getattr(attention, "use_rope", True)
        self._output = Int8Product(weights[attention.o_proj])

        self._mlp_norm = _RmsNorm(layer.post_attention_layernorm)
        self._gate_up = Int8Product(
            Int8Weight.stacked([weights[mlp.gate_proj], weights[mlp.up_proj]])
        )
        self._mlp_width: int = mlp.gate_proj.out_features
        self._down = Int8Product(weights[mlp.down_proj])

        # transformers' attention functions read these from the module that calls them.
        self.num_key_value_groups, self.is_causal = attention.num_key_value_groups, True
        window = self._config.sliding_window if self._config.model_type == "mistral" else None
        self._options = {
            "scaling": attention.scaling,
            "sliding_window": getattr(attention, "sliding_window", window),
        }

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None,
        position_embeddings: tuple[Rotations],
        attend_alone: Callable[..., Array] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """The engine gives `attend_alone` to a pass of one token, as a shorter way to attend."""
        rows, width, features = hidden_states.shape
        hidden = hidden_states.detach().numpy().reshape(-1, features)

        heads = self._query_key_value(*self._attention_norm(hidden))
        heads = heads.reshape(rows, width, -1, self._head_size)
        for norm, part in zip(self._head_norms, self._parts, strict=False):
            np.divide(*norm(heads[:, :, part]), out=heads[:, :, part])
        if self._uses_rope:
            heads.view(np.complex64)[:, :, : self._parts[1].stop] *= position_embeddings[0]
        query, key, value = (heads[:, :, part] for part in self._parts)
        if attend_alone:
            attended = attend_alone(self, query[0, 0], key[0, 0], value[0, 0], **self._options)
        else:
            attended = self._attend(query, key, value, attention_mask, **kwargs)
        hidden = hidden + self._output(attended.reshape(rows * width, -1))

        both = self._gate_up(*self._mlp_norm(hidden))
        gate, up = both[:, : self._mlp_width], both[:, self._mlp_width :]
        hidden += self._down(_swiglu(gate, up))
        return torch.from_numpy(hidden.reshape(rows, width, features))

    def _attend(
        self, query: Array, key: Array, value: Array, mask: Tensor | None, **kwargs: Any
    ) -> Array:
        queries, keys, values = (torch.from_numpy(x.swapaxes(1, 2)) for x in (query, key, value))
        if (cache := kwargs.pop("past_key_values", None)) is not None:
            keys, values = cache.update(keys, values, self._number)
        attend = ALL_ATTENTION_FUNCTIONS[self._config._attn_implementation]
        attended: Tensor = attend(self, queries, keys, values, mask, **self._options, **kwargs)[0]
        return attended.numpy()


class _RmsNorm:
    """Gives RMSNorm as a numerator and a denominator, since a product divides at no cost."""

    def __init__(self, norm: Any, order: Tensor | slice = slice(None)) -> None:
        features = len(norm.weight)
        self._weight: Array = (norm.weight.detach()[order] * sqrt(features)).numpy()
        self._floor: float = features * norm.variance_epsilon

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        return rows * self._weight, np.sqrt(np.vecdot(rows, rows) + self._floor)[..., None]


@np.errstate(over="ignore")
def _swiglu(gate: Array, up: Array) -> Array:
    """`silu(gate) * up`. PyTorch's last bit depends on how it divides a batch among threads."""
    result = -gate
    np.exp(result, out=result)
    result += 1
    np.divide(gate, result, out=result)
    result *= up
    return result


def _as_rotations(_: Any, args: Any, cos_and_sin: tuple[Tensor, Tensor]) -> tuple[Rotations]:
    """RoPE's angles as complex numbers, shaped (rows, positions, 1, half a head)."""
    cos, sin = (each[:, :, None, : each.size(-1) // 2] for each in cos_and_sin)
    return (torch.complex(cos, sin).numpy(),)
