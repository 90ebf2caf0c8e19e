"""Reading a GGUF file's tokenizer back into the files that transformers loads.

transformers has a reader of its own, but it ignores how most such files split text before BPE.
"""

import json
from pathlib import Path
from typing import Any

from gguf import GGUFReader, TokenType
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from nightschool.compression.gguf import sentence_piece
from nightschool.compression.gguf.support import KNOWN_TOKENIZERS, PRE_TOKENIZERS
from nightschool.core.errors import InputError

_CURE = "Put it in the folder of the Hugging Face model that it was made from."


def unpack_tokenizer(file: Path, folder: Path) -> None:
    """Write the file's tokenizer, chat template, stop tokens and context length into `folder`."""
    try:
        stored = GGUFReader(file).fields
        fields = {name.removeprefix("tokenizer.ggml."): stored[name].contents() for name in stored}
    except (IndexError, KeyError, ValueError) as error:
        raise InputError(f"{file} is damaged or cut short ({error}). Fetch it again.") from None
    if fields.get("model") == "gpt2" and fields.get("pre") in PRE_TOKENIZERS.values():
        tokenizer = _byte_level(fields)
    elif fields.get("model") == "llama" and fields.keys() >= {"tokens", "scores", "token_type"}:
        tokenizer = _sentence_piece(fields)
    else:
        raise InputError(
            f"The tokenizer in {file} is not {KNOWN_TOKENIZERS}, and so cannot be read from it. "
            f"{_CURE}"
        )
    name = fields.get("general.name", "").lower().replace("phi-3", "phi3")
    strips = fields["model"] == "llama" and sentence_piece.STRIPPING_NAME in name
    tokenizer.add_tokens(
        [
            sentence_piece.added_token(token, strips=strips, special=kind != TokenType.USER_DEFINED)
            for token, kind in zip(fields["tokens"], fields.get("token_type", ()), strict=False)
            if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        ]
    )
    tokenizer.save(str(folder / "tokenizer.json"))

    roles = "bos", "eos", "eot", "eom"
    ids = {role: fields[f"{role}_token_id"] for role in roles if f"{role}_token_id" in fields}
    named = {f"{role}_token": fields["tokens"][ids[role]] for role in ids.keys() & {"bos", "eos"}}
    context = fields.get(f"{fields['general.architecture']}.context_length")
    files = {
        "config.json": {"max_position_embeddings": context},
        "generation_config.json": {"eos_token_id": [ids[role] for role in ids if role != "bos"]},
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "chat_template": fields.get("tokenizer.chat_template"),
            **named,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, sort_keys=True))


def _byte_level(fields: dict[str, Any]) -> Tokenizer:
    tokens, splitter = fields["tokens"], fields["pre"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    pairs = (merge.partition(" ")[::2] for merge in fields.get("merges", ()))
    # A vocabulary without merges is exported with one that never applies.
    merges = [pair for pair in pairs if "".join(pair) in vocabulary]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=splitter == "llama-bpe"))
    steps = next(steps for steps, name in PRE_TOKENIZERS.items() if name == splitter)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([_step(step) for step in steps])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_piece(fields: dict[str, Any]) -> Tokenizer:
    listed = zip(fields["tokens"], fields["scores"], fields["token_type"], strict=False)
    pieces = TokenType.NORMAL, TokenType.USER_DEFINED
    merges = sentence_piece.merges_by_score({t: s for t, s, kind in listed if kind in pieces})
    vocabulary = {token: number for number, token in enumerate(fields["tokens"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    prefix, space = fields.get("add_space_prefix", True), sentence_piece.SPACE
    if scheme := fields.get(sentence_piece.PREPEND_SCHEME):
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(space, scheme, split=False)
    else:
        tokenizer.normalizer = sentence_piece.normalizer(prefix=prefix)
    steps = [decoders.Replace(space, " "), decoders.ByteFallback(), decoders.Fuse()]
    unprefixed = [decoders.Strip(" ", left=1)] if prefix or scheme else []
    tokenizer.decoder = decoders.Sequence([*steps, *unprefixed])
    return tokenizer


def _step(step: str) -> pre_tokenizers.PreTokenizer:
    if step in ("words", "bytes"):
        return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=step == "words")
    if step == "digits":
        return pre_tokenizers.Digits(individual_digits=True)
    return pre_tokenizers.Split(Regex(step), "isolated")
