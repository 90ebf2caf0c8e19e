"""Converting a model and its tokenizer to a GGUF file, for llama.cpp and Ollama."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFWriter, TokenType
from transformers import PreTrainedModel

from nightschool.compression.gguf.support import PLAIN_TYPES, pre_tokenizer
from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.chat_template import ChatFormat
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN

_IDLE_MERGE = "ÿ ÿ"
"""A BPE merge that never applies, since llama.cpp requires at least one."""


def add_tokenizer(writer: GGUFWriter, chat: ChatFormat, size: int) -> None:
    """Write the tokenizer, padding its vocabulary to `size`, the number of embeddings."""
    # transformers rebuilds some tokenizers as it loads them, and training used the rebuilt one.
    tokenizer = json.loads(chat.tokenizer.backend_tokenizer.to_str())
    splitter = pre_tokenizer(tokenizer)
    if splitter is None:
        raise InputError(
            f"As transformers loads it, the tokenizer of {chat.tokenizer.name_or_path} splits "
            "text in a way that llama.cpp does not know. Set quantize.gguf=null."
        )
    tokens = {n: (text, TokenType.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        # llama.cpp strips control tokens from a reply, so the think tags must not count as such.
        hidden = added["special"] and added["content"] not in (THINK_OPEN, THINK_CLOSE)
        kind = TokenType.CONTROL if hidden else TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    listed = [tokens.get(n, (f"[PAD{n}]", TokenType.UNUSED)) for n in range(size)]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    writer.add_token_merges([" ".join(m) for m in tokenizer["model"]["merges"]] or [_IDLE_MERGE])
    writer.add_chat_template(chat.tokenizer.get_chat_template())
    writer.add_add_bos_token(False)  # The chat template adds any BOS token itself.

    end_of_turn, bos, eos = (
        chat.completion("")[-1],
        chat.tokenizer.bos_token_id,
        chat.tokenizer.eos_token_id,
    )
    writer.add_bos_token_id(chat.pad_token if bos is None else bos)
    writer.add_eos_token_id(end_of_turn if eos is None else eos)
    writer.add_eot_token_id(end_of_turn)
    # GGUF has fields for three stop tokens: EOS, EOT and EOM.
    for token in sorted(set(chat.stop_tokens) - {eos, end_of_turn})[:1]:
        writer.add_eom_token_id(token)


def write_gguf(model: PreTrainedModel, chat: ChatFormat, kind: str, path: Path) -> None:
    """Write the model in the GGUF type `kind`, after `check_exportable` and `check_programs`."""
    if kind in PLAIN_TYPES:
        _write(model, chat, kind, path)
    else:
        with TemporaryDirectory(dir=path.parent) as folder:
            _write(model, chat, "F16", Path(folder, "F16.gguf"))
            _llama_quantize(Path(folder, "F16.gguf"), kind, path)


def _write(model: PreTrainedModel, chat: ChatFormat, kind: str, path: Path) -> None:
    with closing(gguf.GGUFWriter(path, model.config.model_type)) as writer:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_shape(writer, model.config)
        add_tokenizer(writer, chat, model.config.vocab_size)
        for name, weights in _tensors(model):
            stored_as = _stored_as(name, weights.shape, Type[kind])
            data = gguf.quantize(weights.float().numpy(), stored_as)
            writer.add_tensor(name, data, raw_dtype=stored_as)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_width(config))
    writer.add_value_length(_head_width(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(_head_width(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if config.rope_parameters["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope_parameters["factor"])


def _tensors(model: PreTrainedModel) -> Iterator[tuple[str, torch.Tensor]]:
    """The weights under llama.cpp's names. A tied head is left out, and llama.cpp ties it too."""
    config, width = model.config, _head_width(model.config)
    architecture = gguf.MODEL_ARCH[config.model_type.upper()]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        layer, _, part = name.rpartition(".")
        weights = parameter.detach()
        if config.model_type == "llama" and layer.endswith(("q_proj", "k_proj")):
            # For RoPE, llama.cpp's Llama pairs adjacent features, while transformers pairs the two
            # halves of a head.
            weights = weights.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        yield f"{names[layer]}.{part}", weights
    if config.rope_parameters["rope_type"] == "llama3":
        unscaled = config.rope_parameters["rope_theta"] ** -(torch.arange(0, width, 2) / width)
        yield "rope_freqs.weight", unscaled / model.get_buffer("model.rotary_emb.inv_freq")


def _stored_as(name: str, shape: torch.Size, wanted: Type) -> Type:
    if len(shape) == 1:
        return Type.F32
    block, _ = gguf.GGML_QUANT_SIZES[wanted]
    if shape[-1] % block:
        return Type.F16
    # The logits depend directly on these tensors, and 4 bits are too few in a small model.
    is_vocabulary = name in ("token_embd.weight", "output.weight")
    return Type.Q8_0 if is_vocabulary and wanted == Type.Q4_0 else wanted


def _head_width(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)


def _llama_quantize(source: Path, kind: str, target: Path) -> None:
    paths = [source.resolve(), target.resolve()]
    done = subprocess.run(
        ["llama-quantize", *paths, kind, str(torch.get_num_threads())],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        last = "\n".join(done.stderr.splitlines()[-4:])
        raise NightschoolError(
            f"llama-quantize could not make {kind}. Upgrade llama.cpp, or set "
            f"quantize.gguf=Q8_0, which does without it. It said:\n{last}"
        )
