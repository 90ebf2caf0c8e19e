"""Reading a compressed-tensors checkpoint as a plain model.

transformers would leave the scales in the model, where training saves them again. It also misreads
the experts of a mixture in any scheme with 8-bit activations or a zero point.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationMetadata,
    QuantizationScheme,
    fake_quantize,
)
from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp
from compressed_tensors.utils.match import match_name
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict

from nightschool.models.int8.scheme import is_w8a8


class QuantizedWeights:
    """The tensors of a quantized checkpoint, with each layer's weight unpacked to `dtype`."""

    def __init__(
        self, files: Iterable[Path], packing: Mapping[str, Any], dtype: torch.dtype
    ) -> None:
        self._config: Any = QuantizationConfig.model_validate(packing)
        self.tensors = {name: t for file in files for name, t in load_state_dict(str(file)).items()}
        self._qparams: dict[str, dict[str, Tensor]] = {}
        kinds = {*QuantizationMetadata.all_qparam_names(), "weight_packed", "weight_shape"}
        for name in list(self.tensors):
            layer, _, kind = name.rpartition(".")
            if kind in kinds:
                self._qparams.setdefault(layer, {})[kind] = self.tensors.pop(name)
        for layer, qparams in self._qparams.items():
            if "weight_scale" in qparams:
                self.tensors[f"{layer}.weight"] = self._unpacked(layer).to(dtype)

    def round_activations(self, model: nn.Module) -> None:
        """Have each quantized layer round its input as its kernel would, until it is trained.

        A layer that the integer kernels can run also keeps its weight's scales, as `int8_scale`.
        """
        for name, module in model.named_modules():
            if not isinstance(module, nn.Linear):
                continue
            # transformers renames the language model of a multimodal checkpoint as it loads it.
            ending = name[name.find("layers.") :] if "layers." in name else name
            stored = [each for each in self._qparams if f".{each}".endswith(f".{ending}")]
            if stored and (rounding := self._scheme(stored[0]).input_activations):
                _InputRounding(module, rounding, self._qparams[stored[0]])
                if is_w8a8(self._scheme(stored[0]).model_dump(mode="json")):
                    vars(module)["int8_scale"] = self._qparams[stored[0]]["weight_scale"]

    def _scheme(self, layer: str) -> QuantizationScheme:
        """The scheme that names the layer, or else the one for a whole class of layers."""
        schemes = list(self._config.config_groups.values())
        naming = [s for s in schemes if any(match_name(layer, target) for target in s.targets)]
        return [*naming, *(s for s in schemes if "Linear" in s.targets), *schemes][0]

    def _unpacked(self, layer: str) -> Tensor:
        scheme, stored = self._scheme(layer), dict(self._qparams[layer])
        if f"{layer}.weight" in self.tensors:
            stored["weight"] = self.tensors[f"{layer}.weight"]
        if stored["weight_scale"].is_floating_point():
            stored["weight_scale"] = stored["weight_scale"].float()
        compressor = BaseCompressor.get_value_from_registry(scheme.format or self._config.format)
        weight: Tensor = compressor.decompress(stored, scheme)["weight"]
        return weight


class _InputRounding:
    """A hook that ends with the first training pass: what is then saved is not quantized."""

    def __init__(
        self, layer: nn.Module, rounding: QuantizationArgs, qparams: Mapping[str, Tensor]
    ) -> None:
        self._rounding = rounding
        self._fixed = {name: t for name, t in qparams.items() if name.startswith("input_")}
        self._handle = layer.register_forward_pre_hook(self)

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if layer.training:
            self._handle.remove()
            return None
        rows = inputs[0]
        fixed = {name: value.to(rows.device) for name, value in self._fixed.items()}
        scale, zero = fixed.get("input_scale"), fixed.get("input_zero_point")
        overall = fixed.get("input_global_scale")
        if self._rounding.dynamic:
            scale, zero = compute_dynamic_scales_and_zp(rows, self._rounding, layer, overall)
        rounded: Tensor = fake_quantize(rows, scale, zero, self._rounding, global_scale=overall)
        return rounded
