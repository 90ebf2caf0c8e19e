"""Checking that a model can be exported as GGUF, without loading it or importing torch."""

import json
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from nightschool.compression.gguf.architectures import (
    ARCHITECTURES,
    architecture_fault,
    pruning_fault,
)
from nightschool.compression.gguf.sentence_piece import prepend_scheme, spacing
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint

PLAIN_TYPES = ("F16", "Q8_0", "Q4_0")
"""The types that the `gguf` package writes. Any other needs `llama-quantize`."""

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|NUMBER"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_WORDS.replace("NUMBER", r"\p{N}"), "bytes"): "qwen2",
    (_WORDS.replace("NUMBER", r"\p{N}{1,3}"), "bytes"): "llama-bpe",
    (_CASED_WORDS, "bytes"): "gpt-4o",
}
"""llama.cpp's named ways to split text before BPE. A GGUF file can only name one of them."""

KNOWN_TOKENIZERS = (
    "SentencePiece's BPE, or the byte-level BPE of GPT-2, SmolLM, Llama 3, Qwen or Phi-4-mini"
)

_CONVERTER = ", and give the unquantized model to llama.cpp's convert_hf_to_gguf.py afterwards"


def check_exportable(checkpoint: Checkpoint) -> None:
    if checkpoint.takes_images():
        raise refusal(checkpoint.location, "its vision tower would need an mmproj file", _CONVERTER)
    config = checkpoint.text_config()
    # llama.cpp's converter knows more architectures, but would hide what llama.cpp cannot compute.
    if fault := architecture_fault(config):
        is_known = config.get("model_type") in ARCHITECTURES
        raise refusal(checkpoint.location, fault, "" if is_known else _CONVERTER)
    tokenizer = _tokenizer(checkpoint)
    if not (tokenizer and (pre_tokenizer(tokenizer) or prepend_scheme(tokenizer))):
        fault = f"it has no tokenizer.json with {KNOWN_TOKENIZERS}"
        raise refusal(checkpoint.location, fault, _CONVERTER)


def check_prunable(checkpoint: Checkpoint) -> None:
    """Refuse a model that may no longer be exportable once some of its layers are dropped."""
    if fault := pruning_fault(checkpoint.text_config()):
        raise InputError(
            f"{checkpoint.location} cannot be written as GGUF after layers are dropped: {fault}. "
            "Set distill.prune=0, name a distill.student, or set quantize.gguf=null."
        )


def check_spacing(checkpoint: Checkpoint, system: str) -> None:
    """Refuse a chat template whose prompts llama.cpp would give other tokens.

    Only a SentencePiece tokenizer can have that fault, and only then is torch imported.
    """
    if (tokenizer := _tokenizer(checkpoint)) and prepend_scheme(tokenizer):
        spacing(ChatFormat.load(checkpoint, system))


def refusal(model: str, fault: str, and_then: str = "") -> InputError:
    return InputError(
        f"{model} cannot be written as GGUF: {fault}. Set quantize.gguf=null{and_then}."
    )


def check_programs(kinds: Sequence[str]) -> None:
    for kind in kinds:
        if kind not in PLAIN_TYPES and not shutil.which("llama-quantize"):
            raise InputError(
                f"{kind} is made by llama-quantize, which is not on the PATH. Install llama.cpp, "
                f"or set quantize.gguf to one that needs nothing else: {', '.join(PLAIN_TYPES)}."
            )
    if len(kinds) > 1 and not shutil.which("llama-server"):
        raise InputError(
            "Choosing among GGUF types takes llama-server, which is not on the PATH. "
            "Install llama.cpp, or set quantize.gguf to one type."
        )


def pre_tokenizer(tokenizer: Mapping[str, Any]) -> str | None:
    """llama.cpp's name for how a tokenizer.json splits text, if it has one."""
    splitter = tokenizer["pre_tokenizer"] or {}
    name = PRE_TOKENIZERS.get(tuple(map(_step, splitter.get("pretokenizers", [splitter]))))
    model = tokenizer["model"]
    # llama.cpp normalises nothing, which for NFC matters only in text that is not yet composed.
    as_written = (tokenizer["normalizer"] or {}).get("type") in (None, "NFC")
    merges_alike = bool(model.get("ignore_merges")) == (name == "llama-bpe")
    return name if model.get("type") == "BPE" and as_written and merges_alike else None


def _step(step: Mapping[str, Any]) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words" if step.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"}:
            return pattern
        # Keeping only the matches is the same, since each known pattern matches all of a text.
        case {"pattern": {"Regex": str(pattern)}, "behavior": "Removed", "invert": True}:
            return pattern
    return "unknown"


def _tokenizer(checkpoint: Checkpoint) -> dict[str, Any] | None:
    file = checkpoint.file("tokenizer.json")
    return json.loads(file.read_bytes()) if file else None
