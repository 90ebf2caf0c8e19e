"""Converting a model and its tokenizer to a GGUF file, for llama.cpp and Ollama."""

import json
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFWriter, TokenType
from transformers import PreTrainedModel

from nightschool.compression.gguf import sentence_piece
from nightschool.compression.gguf.architectures import ARCHITECTURES, architecture_fault
from nightschool.compression.gguf.hyperparameters import add_hyperparameters
from nightschool.compression.gguf.imatrix import ImportanceMatrix
from nightschool.compression.gguf.support import PLAIN_TYPES, pre_tokenizer, refusal
from nightschool.compression.gguf.tensors import tensors
from nightschool.core.console import say
from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN

_IDLE_MERGE = "ÿ ÿ"
"""A BPE merge that never applies, since llama.cpp requires at least one."""


def add_tokenizer(writer: GGUFWriter, chat: ChatFormat, size: int) -> None:
    """Write the tokenizer, padding its vocabulary to `size`, the number of embeddings."""
    # transformers rebuilds some tokenizers as it loads them, and training used the rebuilt one.
    tokenizer = json.loads(chat.tokenizer.backend_tokenizer.to_str())
    splitter = pre_tokenizer(tokenizer)
    spacing = None if splitter else sentence_piece.spacing(chat)
    if not splitter and not spacing:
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

    if splitter:
        _add_byte_level(writer, tokenizer, listed, splitter)
    elif spacing:
        _add_sentence_piece(writer, chat, tokenizer, listed, spacing)
    opening = "{{ ' ' }}" if spacing and spacing.opening else ""
    writer.add_chat_template(opening + chat.tokenizer.get_chat_template())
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


def _add_byte_level(
    writer: GGUFWriter, tokenizer: Any, listed: list[tuple[str, TokenType]], splitter: str
) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    writer.add_token_merges([" ".join(m) for m in tokenizer["model"]["merges"]] or [_IDLE_MERGE])


def _add_sentence_piece(
    writer: GGUFWriter,
    chat: ChatFormat,
    tokenizer: Any,
    listed: list[tuple[str, TokenType]],
    spacing: sentence_piece.Spacing,
) -> None:
    def own_type(text: str, kind: TokenType) -> TokenType:
        if text in sentence_piece.BYTES:
            return TokenType.BYTE
        is_piece = kind == TokenType.USER_DEFINED and not sentence_piece.is_matched_whole(text)
        return TokenType.NORMAL if is_piece else kind

    texts, kinds = [text for text, _ in listed], [own_type(*each) for each in listed]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_scores(sentence_piece.scores(texts, tokenizer["model"]["merges"]))
    writer.add_add_space_prefix(spacing.prefix)
    if (scheme := sentence_piece.prepend_scheme(tokenizer)) in ("first", "always"):
        writer.add_string(sentence_piece.PREPEND_SCHEME, str(scheme))
    if spacing.strips:
        writer.add_name(sentence_piece.STRIPPING_NAME)
    if chat.tokenizer.unk_token_id is not None:
        writer.add_unk_token_id(chat.tokenizer.unk_token_id)

    pieces = (text for text, kind in zip(texts, kinds, strict=True) if kind == TokenType.NORMAL)
    if strays := sentence_piece.unreachable(chat.tokenizer.backend_tokenizer, pieces):
        say(
            f"warning: no merge leads to {len(strays)} of the tokenizer's tokens, such as "
            f"{strays[0]!r}, and llama.cpp uses them all the same. To be exact in a text that "
            "spells one, send llama-server token ids."
        )


def write_gguf(
    model: PreTrainedModel,
    chat: ChatFormat,
    kind: str,
    path: Path,
    imatrix: ImportanceMatrix | None = None,
) -> None:
    """Write the model in the GGUF type `kind`, after `check_programs`.

    `imatrix` guides the types that llama-quantize makes, and changes nothing in `PLAIN_TYPES`.
    """
    if fault := architecture_fault(model.config.to_dict()):
        raise refusal(model.name_or_path or "The model", fault)
    if kind in PLAIN_TYPES:
        _write(model, chat, kind, path)
    else:
        with TemporaryDirectory(dir=path.parent) as folder:
            _write(model, chat, "F16", Path(folder, "F16.gguf"))
            _llama_quantize(Path(folder, "F16.gguf"), kind, path, imatrix)


def _write(model: PreTrainedModel, chat: ChatFormat, kind: str, path: Path) -> None:
    with closing(gguf.GGUFWriter(path, ARCHITECTURES[model.config.model_type].name)) as writer:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        add_hyperparameters(writer, model)
        add_tokenizer(writer, chat, model.config.vocab_size)
        for name, weights in tensors(model):
            stored_as = _stored_as(name, weights.shape, Type[kind])
            data = gguf.quantize(weights.float().numpy(), stored_as)
            writer.add_tensor(name, data, raw_dtype=stored_as)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def _stored_as(name: str, shape: torch.Size, wanted: Type) -> Type:
    if len(shape) == 1:
        return Type.F32
    block, _ = gguf.GGML_QUANT_SIZES[wanted]
    if shape[-1] % block:
        return Type.F16
    # The logits depend directly on these tensors, and 4 bits are too few in a small model.
    is_vocabulary = name in ("token_embd.weight", "output.weight")
    return Type.Q8_0 if is_vocabulary and wanted == Type.Q4_0 else wanted


def _llama_quantize(
    source: Path, kind: str, target: Path, imatrix: ImportanceMatrix | None
) -> None:
    # llama-quantize records the matrix's path in the file, so that must be the same in every run.
    options = ["--imatrix", "imatrix.gguf"] if imatrix else []
    if imatrix:
        imatrix.write(source.with_name("imatrix.gguf"))
    program = Path(shutil.which("llama-quantize") or "llama-quantize").absolute()
    paths = [source.resolve(), target.resolve()]
    done = subprocess.run(
        [program, *options, *paths, kind, str(torch.get_num_threads())],
        cwd=source.parent,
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
