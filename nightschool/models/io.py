"""Loading and saving models. A saved model is a plain Hugging Face folder."""

import shutil
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    CompressedTensorsConfig,
    GenerationConfig,
    PreTrainedModel,
)

from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint

CPU = torch.device("cpu")


def load_model(
    checkpoint: Checkpoint, device: torch.device = CPU, dtype: torch.dtype = torch.float32
) -> PreTrainedModel:
    """Load a model. A quantized one is unpacked, and computes with its rounded weights."""
    folder = checkpoint.folder()
    try:
        options: dict[str, Any] = {}
        packing = getattr(AutoConfig.from_pretrained(folder), "quantization_config", {})
        if packing.get("quant_method") == "compressed-tensors":
            options["quantization_config"] = CompressedTensorsConfig(dequantize=True)
            # transformers warns that this overrides the model's own way of loading, as is meant.
            warnings.filterwarnings("ignore", "You passed `quantization_config`")
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, trust_remote_code=False, **options
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{checkpoint.location} does not load as a causal language model: {error}"
        ) from error
    model: PreTrainedModel = loaded[0]
    if missing := sorted(loaded[1]["missing_keys"]):
        raise InputError(
            f"{checkpoint.location} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "Name a complete causal language model."
        )
    if options:
        from compressed_tensors.offload import remove_dispatch

        remove_dispatch(model)
    torch.nn.Module.to(model, device)
    return model


def stored_dtype(checkpoint: Checkpoint) -> torch.dtype:
    dtype = AutoConfig.from_pretrained(checkpoint.folder()).dtype
    return dtype if isinstance(dtype, torch.dtype) else torch.float32


def save_model(
    model: PreTrainedModel, chat: ChatFormat, folder: Path, dtype: torch.dtype
) -> Checkpoint:
    """Round `model` to `dtype` in place, save it, and check that what was saved is that model."""
    model.cpu()
    # The weights of a quantized layer are already on its grid, and are packed as they are saved.
    packed = {id(m.weight) for m in model.modules() if hasattr(m, "quantization_scheme")}
    for parameter in model.parameters():
        is_wide = parameter.is_floating_point() and parameter.itemsize > 1  # Leaves out FP8.
        if is_wide and id(parameter) not in packed:
            if not parameter.isfinite().all():
                raise NightschoolError(
                    "The model's weights are no longer finite. Lower the learning rate."
                )
            parameter.data = round_without_bias(parameter.data, dtype)
    model.config.dtype = dtype
    model.config.use_cache = True
    model.generation_config = GenerationConfig(
        bos_token_id=model.generation_config.bos_token_id,
        eos_token_id=list(chat.stop_tokens),
        pad_token_id=chat.pad_token,
    )
    model.save_pretrained(folder)
    # safetensors ignores the umask, which would hide the weights from a server with its own user.
    for weights in folder.glob("*.safetensors"):
        with suppress(OSError):  # Some file systems have no modes.
            shutil.copymode(folder / "config.json", weights)
    chat.tokenizer.save_pretrained(folder)
    saved = Checkpoint(str(folder), None, content="")
    _check(saved, chat)
    return saved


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
    return ((weights.view(torch.int32) + noise) & -(2**16)).view(torch.float32).to(dtype)


def _check(saved: Checkpoint, chat: ChatFormat) -> None:
    probe = ChatFormat(chat.tokenizer, chat.system).prompt("What is 2 + 3?")
    reloaded = ChatFormat.load(saved, chat.system)
    if reloaded.prompt("What is 2 + 3?") != probe or reloaded.stop_tokens != chat.stop_tokens:
        raise NightschoolError(f"The chat format saved in {saved.location} does not read back.")
    with torch.inference_mode():
        logits = load_model(saved)(torch.tensor([probe])).logits
    if not logits.isfinite().all():
        raise NightschoolError(f"The model saved in {saved.location} gives no finite output.")
