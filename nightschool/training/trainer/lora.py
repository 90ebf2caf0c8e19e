"""LoRA over frozen weights in 16 or 4 bits, and merging the adapter into the original weights."""

import difflib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from peft.utils import ModulesToSaveWrapper
from torch import Tensor, nn
from transformers import Conv1D, PreTrainedModel

from nightschool.config.general import Lora
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Training
from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device, compute_dtype
from nightschool.models.io import empty_model, load_model, round_without_bias, stored_dtype


def load_for_training(
    checkpoint: Checkpoint, training: Training, runtime: RuntimeSettings
) -> PreTrainedModel:
    """Load a model on the host: in fp32, unless it is stored in bf16 and will stay frozen in it."""
    frozen_as = compute_dtype(choose_device(runtime))
    as_stored = training.lora and stored_dtype(checkpoint) == frozen_as
    return load_model(checkpoint, dtype=frozen_as if as_stored else torch.float32)


def check_adapter(checkpoint: Checkpoint, lora: Lora, section: str) -> None:
    """Refuse an adapter that does not suit the model, without reading its weights."""
    # PEFT imports bitsandbytes, whose advice on CPU kernels would reach the user's terminal.
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    try:
        with torch.device("meta"):
            _wrapped(empty_model(checkpoint), lora)
    except InputError as error:
        raise InputError(f"{section}.lora does not suit {checkpoint.location}. {error}") from None


class Adapter:
    """Wraps `model` as `policy`, whose adapter is fp32 and whose frozen weights are narrow.

    The original weights wait on the host for `merge`, so their rounding is never saved.
    """

    def __init__(self, model: PreTrainedModel, lora: Lora, device: torch.device) -> None:
        self._model, loaded_as = model, model.dtype
        self._originals = {each: each.data.cpu() for each in model.parameters()}
        self.policy: Any = _wrapped(model, lora)
        dtype = compute_dtype(device)
        self._replaced = {
            name: layer
            for name, layer in _linear_layers(model).items()
            if lora.frozen_bits == 4 and type(layer) is nn.Linear and ".lora_" not in name
        }
        for name, layer in self._replaced.items():
            model.set_submodule(name, Nf4Linear(layer.cpu(), device, dtype))
        for parameter in model.parameters():
            # A model that was loaded in `dtype` has kept in fp32 whatever needs to be.
            if parameter in self._originals and loaded_as != dtype:
                parameter.data = parameter.data.to(dtype)

    @torch.no_grad()
    def merge(self) -> None:
        """Leave the model on the host, unwrapped, with the adapter added to its own weights."""
        for parameter, original in self._originals.items():
            parameter.data = original
        self._originals.clear()
        for name, layer in self._replaced.items():
            self._model.set_submodule(name, layer)
        self.policy.cpu()
        for parameter, layer in _adapted_weights(self._model).items():
            parameter.data = round_without_bias(_updated(parameter.data, layer), parameter.dtype)
        for head in (m for m in self._model.modules() if isinstance(m, ModulesToSaveWrapper)):
            head.original_module = head.modules_to_save["default"]  # Or PEFT would drop it.
        self.policy.unload()


class Nf4Linear(nn.Module):
    """QLoRA's frozen layer: NF4 weights with double quantization, by bitsandbytes.

    Its own `Linear4bit` would repack the weights for good when sampling on some CPUs.
    """

    def __init__(self, linear: nn.Linear, device: torch.device, dtype: torch.dtype) -> None:
        from bitsandbytes.functional import quantize_4bit

        super().__init__()
        packed, self._state = quantize_4bit(
            linear.weight.data.to(device, dtype), compress_statistics=True, quant_type="nf4"
        )
        self.weight = nn.Parameter(packed, requires_grad=False)
        self.bias = linear.bias

    def forward(self, rows: Tensor) -> Tensor:
        from bitsandbytes import matmul_4bit

        output: Tensor = matmul_4bit(
            rows.to(self._state.dtype), self.weight, self._state, bias=self.bias
        )
        return output

    def unpacked(self) -> Tensor:
        from bitsandbytes.functional import dequantize_4bit

        weight: Tensor = dequantize_4bit(self.weight.data, self._state)
        return weight


@torch.no_grad()
def merged_weights(policy: Any) -> Iterator[tuple[str, Tensor]]:
    """The weights that a policy computes with, one at a time, under its base model's names.

    PEFT would merge the adapter in place and take it out again, which rounds 16-bit weights anew
    each time.
    """
    model = policy.get_base_model() if isinstance(policy, PeftModel) else policy
    adapted = _adapted_weights(model)
    for name, parameter in model.named_parameters():
        if ".lora_" in name:
            continue
        owner, weight = model.get_submodule(name.rpartition(".")[0]), parameter.data
        if isinstance(owner, Nf4Linear) and parameter is owner.weight:
            weight = owner.unpacked()
        if layer := adapted.get(parameter):
            weight = _updated(weight, layer).to(weight.dtype)
        yield name.replace(".base_layer", ""), weight


def _wrapped(model: PreTrainedModel, lora: Lora) -> Any:
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=_targeted(model, lora.targets) if lora.targets else "all-linear",
        task_type="CAUSAL_LM" if model.can_generate() else "SEQ_CLS",
    )
    try:
        return get_peft_model(model, config)
    except ValueError as error:
        if "lora_dropout" not in str(error):
            raise
        raise InputError(
            "PEFT cannot apply dropout to a mixture's stacked experts. Set lora.dropout=0, or name "
            "the attention's layers in lora.targets."
        ) from error


def _targeted(model: PreTrainedModel, targets: Sequence[str]) -> list[str]:
    """The layers that `targets` name. PEFT would ignore a wrong name, if another is right."""
    layers = list(_linear_layers(model))
    known = list(dict.fromkeys(name.rpartition(".")[2] for name in layers))
    found = []
    for target in targets:
        if not (named := [name for name in layers if f".{name}".endswith(f".{target}")]):
            close = difflib.get_close_matches(target, known, n=1, cutoff=0.75)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(
                f"lora.targets names {target}, which is no layer that can be adapted.{hint} The "
                f"model has {', '.join(known)}. Leave targets out to adapt them all."
            )
        found += named
    return found


def _linear_layers(model: PreTrainedModel) -> dict[str, Any]:
    """All but the head. A classifier's is trained whole, and another may hold the embeddings."""
    head = model.get_output_embeddings()
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D)
        and module is not head
        and name.partition(".")[0] != "score"
    }


def _lora_layers(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, LoraLayer)]


def _adapted_weights(model: nn.Module) -> dict[nn.Parameter, Any]:
    """Each frozen weight with its LoRA layer. That of a stack of experts names its weight."""
    return {
        getattr(layer.get_base_layer(), getattr(layer, "parameter_name", "weight")): layer
        for layer in _lora_layers(model)
    }


def _updated(weight: Tensor, layer: Any) -> Tensor:
    update: Tensor = layer.get_delta_weight("default")
    return weight.float() + update
