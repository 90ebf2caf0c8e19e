"""Checking that a model can be exported as GGUF, without loading it or importing torch."""

import json
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint

PLAIN_TYPES = ("F16", "Q8_0", "Q4_0")
"""The types that the `gguf` package writes. Any other needs `llama-quantize`."""

ROPE_TYPES = {
    "llama": ("default", "linear", "llama3"),
    "qwen2": ("default", "linear"),
    "qwen3": ("default", "linear"),
}
"""The RoPE types of each supported architecture, whose name llama.cpp and transformers share."""

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|NUMBER"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_WORDS.replace("NUMBER", r"\p{N}"), "bytes"): "qwen2",
    (_WORDS.replace("NUMBER", r"\p{N}{1,3}"), "bytes"): "llama-bpe",
}
"""llama.cpp's named ways to split text before BPE. A GGUF file can only name one of them."""


def check_exportable(checkpoint: Checkpoint) -> None:
    config, tokenizer = checkpoint.config(), checkpoint.file("tokenizer.json")
    fault = _fault(config)
    if not fault and not (tokenizer and pre_tokenizer(json.loads(tokenizer.read_bytes()))):
        fault = "its tokenizer is not the byte-level BPE of GPT-2, SmolLM, Llama 3 or Qwen"
    if fault:
        raise InputError(
            f"{checkpoint.location} cannot be written as GGUF: {fault}. Set quantize.gguf=null, "
            "and give the unquantized model to llama.cpp's convert_hf_to_gguf.py afterwards."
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
    return "unknown"


def _fault(config: Mapping[str, Any]) -> str | None:
    architecture = config.get("model_type")
    if architecture not in ROPE_TYPES:
        return f"its architecture is {architecture}, and not one of {', '.join(ROPE_TYPES)}"
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (kind := rope.get("rope_type", rope.get("type", "default"))) not in ROPE_TYPES[architecture]:
        return f"it scales its positions by {kind}"
    if config.get("use_sliding_window"):
        return "it attends through a sliding window"
    if config.get("hidden_act", "silu") != "silu":
        return f"its activation is {config['hidden_act']}, and not silu"
    if architecture == "qwen3" and config.get("attention_bias"):
        return "llama.cpp's Qwen3 has no attention bias"
    if "quantization_config" in config:
        return "it is quantized already"
    return None
