"""Loading and saving models. A saved model is a plain Hugging Face folder."""

import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch.nn.utils.parametrize import register_parametrization
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.modeling_utils import load_state_dict

from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import TEXT_ONLY, VISION, Checkpoint

CPU = torch.device("cpu")


def load_model(
    checkpoint: Checkpoint, device: torch.device = CPU, dtype: torch.dtype = torch.float32
) -> PreTrainedModel:
    """Load a model. In its stored dtype on the CPU, its weights are only mapped from their files.

    A quantized model is unpacked into a plain one, which computes with the rounded weights. Of
    Gemma 3 and Qwen3.5 only the language model is kept, so whatever is saved from it is a text
    model, `Gemma3ForCausalLM` or `Qwen3_5ForCausalLM`, that needs no image processor. Of a model
    in `VISION` the language model is given too, but it reads images, and is saved with its tower.
    """
    folder = checkpoint.folder()
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        packing = getattr(config, "quantization_config", None) or {}
        is_packed = packing.get("quant_method") == "compressed-tensors"
        if config.model_type in VISION and (is_packed or not packing):
            loading: Any = _load_with_tower(checkpoint, packing, dtype)
        elif is_packed:
            loading = _load_unpacked(checkpoint, config, dtype)
        else:
            loading = AutoModelForCausalLM.from_pretrained(
                folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
            )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{checkpoint.location} does not load as a causal language model: {error}"
        ) from error
    model, report = loading
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{checkpoint.location} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "Name a complete causal language model."
        )
    loaded: PreTrainedModel = _language_model(model) if config.model_type in TEXT_ONLY else model
    torch.nn.Module.to(loaded, device)
    return loaded


def _load_unpacked(checkpoint: Checkpoint, config: Any, dtype: torch.dtype) -> tuple[Any, Any]:
    from nightschool.models.dequantize import QuantizedWeights  # Slow to import.

    folder = checkpoint.folder()
    weights = QuantizedWeights(checkpoint.weights(), vars(config).pop("quantization_config"), dtype)
    model_class: Any = type(_from_config(config))
    if model_class.config_class is not type(config):
        config = config.get_text_config()
    model, report = model_class.from_pretrained(
        None, config=config, state_dict=weights.tensors, dtype=dtype, output_loading_info=True
    )
    model.name_or_path = model.config.name_or_path = str(folder)
    with suppress(OSError):
        model.generation_config = GenerationConfig.from_pretrained(folder)
    weights.round_activations(model.get_decoder())
    return model, report


def _load_with_tower(checkpoint: Checkpoint, packing: Any, dtype: torch.dtype) -> tuple[Any, Any]:
    from nightschool.models.dequantize import QuantizedWeights  # Both are slow to import.
    from nightschool.models.vision.language_model import language_model

    files = checkpoint.weights()
    if not packing:
        tensors = {name: t for file in files for name, t in load_state_dict(str(file)).items()}
        return language_model(checkpoint, tensors, dtype)
    weights = QuantizedWeights(files, packing, dtype)
    model, report = language_model(checkpoint, weights.tensors, dtype)
    weights.round_activations(model.get_decoder())
    return model, report


def _language_model(whole: Any) -> Any:
    decoder, head = whole.get_decoder(), whole.get_output_embeddings()
    config = decoder.config
    config.tie_word_embeddings = head.weight is decoder.get_input_embeddings().weight
    if hasattr(config, "mtp_num_hidden_layers"):  # Its draft head is not loaded, and so not saved.
        config.mtp_num_hidden_layers = 0
    model: Any = _from_config(config)
    model.model, model.lm_head, model.config = decoder, head, config
    model.generation_config = whole.generation_config
    model.name_or_path = config.name_or_path = whole.name_or_path
    return model.eval()


def empty_model(checkpoint: Checkpoint) -> PreTrainedModel:
    """The model that `load_model` would give, with its shapes and no weights."""
    try:
        return _from_config(AutoConfig.for_model(**checkpoint.text_config()))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{checkpoint.location} is no causal language model that transformers knows. "
            "Name another model, or upgrade transformers."
        ) from error


def _from_config(config: PreTrainedConfig) -> PreTrainedModel:
    with torch.device("meta"):
        model: PreTrainedModel = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    return model


def stored_dtype(checkpoint: Checkpoint) -> torch.dtype:
    config = AutoConfig.from_pretrained(checkpoint.folder())
    dtype = config.dtype or config.get_text_config().dtype  # Qwen3.5 has it only in the latter.
    return dtype if isinstance(dtype, torch.dtype) else torch.float32


def save_model(
    model: PreTrainedModel, chat: ChatFormat, folder: Path, dtype: torch.dtype
) -> Checkpoint:
    """Round `model` to `dtype` in place, save it, and check that what was saved is that model."""
    round_weights(model, dtype)
    model.config.use_cache = True
    model.generation_config = GenerationConfig(
        bos_token_id=model.generation_config.bos_token_id,
        eos_token_id=list(chat.stop_tokens),
        pad_token_id=chat.pad_token,
    )
    write_model(model, chat, folder)
    saved = Checkpoint(str(folder), None, "", images=chat.vision.images if chat.vision else None)
    _check(saved, chat, dtype)
    return saved


def round_weights(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Move the model to the host, and round it to `dtype` in place."""
    model.cpu()
    # The weights of a quantized layer are already on its grid, and are packed as they are saved.
    quantized = (m for m in model.modules() if hasattr(m, "quantization_scheme"))
    packed = {id(m.weight) for m in quantized if hasattr(m, "weight")}
    for parameter in model.parameters():
        is_wide = parameter.is_floating_point() and parameter.itemsize > 1  # Leaves out FP8.
        if is_wide and id(parameter) not in packed:
            if not parameter.isfinite().all():
                raise NightschoolError(
                    "The model's weights are no longer finite. Lower the learning rate."
                )
            parameter.data = round_without_bias(parameter.data, dtype)
    model.config.dtype = dtype


def write_model(model: PreTrainedModel, chat: ChatFormat, folder: Path) -> None:
    model.save_pretrained(folder)
    if tower := getattr(model.get_input_embeddings(), "tower", None):
        from nightschool.models.vision.language_model import add_tower

        add_tower(folder, tower)
    # safetensors ignores the umask, which would hide the weights from a server with its own user.
    for weights in folder.glob("*.safetensors"):
        with suppress(OSError):  # Some file systems have no modes.
            shutil.copymode(folder / "config.json", weights)
    chat.tokenizer.save_pretrained(folder)


def round_without_bias(weights: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Convert to `dtype`, with stochastic rounding from fp32 to bf16.

    Most RL updates are smaller than half the gap between two bf16 values, so rounding to the
    nearest would undo them.
    """
    if weights.dtype != torch.float32 or dtype != torch.bfloat16:
        return weights.to(dtype)
    # Seeded by the weights: with a fixed seed, a merged model would be rounded with the same noise
    # as the RL model before it, and the errors would be correlated.
    generator = torch.Generator().manual_seed(zlib.crc32(weights.contiguous().numpy().data))
    noise = torch.randint(2**16, weights.shape, generator=generator, dtype=torch.int32)
    rounded = noise.add_(weights.view(torch.int32)).bitwise_and_(-(2**16))
    return rounded.view(torch.float32).to(dtype)


def _check(saved: Checkpoint, chat: ChatFormat, dtype: torch.dtype) -> None:
    probe = ChatFormat(chat.tokenizer, chat.system).prompt("What is 2 + 3?")
    reloaded = ChatFormat.load(saved, chat.system)
    if reloaded.prompt("What is 2 + 3?") != probe or reloaded.stop_tokens != chat.stop_tokens:
        raise NightschoolError(f"The chat format saved in {saved.location} does not read back.")
    model = load_model(saved, dtype=dtype)
    for module in list(model.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            register_parametrization(module, name, _AsFloat32(), unsafe=True)
    with torch.inference_mode():
        logits = model(torch.tensor([probe]), use_cache=False).logits
    if not logits.isfinite().all():
        raise NightschoolError(f"The model saved in {saved.location} gives no finite output.")


class _AsFloat32(torch.nn.Module):
    """Widens a weight only while it is used, since on many CPUs bf16 is 100 times slower."""

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float() if weight.is_floating_point() else weight
