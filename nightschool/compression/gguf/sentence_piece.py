"""SentencePiece tokenizers: BPE over characters, with `▁` for a space and bytes as a fallback.

tokenizer.json has a list of merges, and several ways to put a space before a text. llama.cpp has a
score for each token, and either puts a space after every special token or never does.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenizers import AddedToken, Tokenizer, normalizers

from nightschool.core.errors import InputError
from nightschool.models.chat.function_calls import with_one_system
from nightschool.models.chat.rendering import render
from nightschool.types.message import Message, as_turns

if TYPE_CHECKING:
    from nightschool.models.chat.chat_template import ChatFormat

SPACE = "▁"

BYTES = {f"<0x{byte:02X}>": byte for byte in range(256)}

PREPEND_SCHEME = "nightschool.prepend_scheme"
"""A key that llama.cpp ignores, by which the tokenizer is read back with its own rule."""

STRIPPING_NAME = "phi3"
"""llama.cpp drops the whitespace after added tokens only if the model's name contains this."""

NEVER_STRIPPING = ("<unk>", "<s>", "<|endoftext|>")
"""The tokens that it exempts. With that name it fails to load unless it has these and `</s>`."""

_PROBES = (
    [Message("user", "What is 12  +  3?")],
    [*as_turns([("Name a fruit.", "A pear.")]), Message("user", "Why?\n\nSay (in short).")],
)


class Spacing(NamedTuple):
    """What a GGUF file can do about the spaces around added tokens."""

    prefix: bool
    """Whether a space is put at the start of a text, and after each added token."""
    strips: bool
    """Whether the whitespace after an added token is dropped first."""
    opening: str
    """What is put before the chat template: a space, for a tokenizer that adds only the first."""


def prepend_scheme(tokenizer: Mapping[str, Any]) -> str | None:
    """Where a SentencePiece tokenizer.json adds a space, or None for another kind of tokenizer.

    That is `legacy` for llama.cpp's own rule, or else Metaspace's `always`, `first` or `never`.
    """
    model = tokenizer["model"]
    changes = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
    if model.get("type") != "BPE" or not model.get("byte_fallback") or any(map(model.get, changes)):
        return None
    vocabulary = model["vocab"]
    if not all(t in vocabulary or (b < 128 and chr(b) in vocabulary) for t, b in BYTES.items()):
        return None
    steps = [
        *_steps(tokenizer["normalizer"], "normalizers"),
        *_steps(tokenizer["pre_tokenizer"], "pretokenizers"),
    ]
    match [_step(each) for each in steps]:
        case ["prepend", "replace"]:
            return "legacy"
        # Gemma splits at spaces after it has replaced them all, which does nothing.
        case ["replace"] | ["replace", "split"]:
            return "never"
        case [("always" | "first" | "never") as scheme]:
            return scheme
    return None


def scores(tokens: Sequence[str], merges: Iterable[Sequence[str]]) -> list[float]:
    """Scores by which llama.cpp merges in the same order: minus the rank of a token's merge."""
    ranks: dict[str, int] = {}
    for pair in merges:
        ranks.setdefault("".join(pair), len(ranks))
    return [float(-ranks.get(token, len(ranks))) for token in tokens]


def merges_by_score(scored: Mapping[str, float]) -> list[tuple[str, str]]:
    """The merges that llama.cpp makes: any two tokens that spell a third, best score first."""
    return [
        (token[:cut], token[cut:])
        for token in sorted(scored, key=scored.__getitem__, reverse=True)
        for cut in range(1, len(token))
        if token[:cut] in scored and token[cut:] in scored
    ]


def is_matched_whole(added: str) -> bool:
    """Whether llama.cpp may take an added token as such. It would write Gemma's `▁▁` literally."""
    return SPACE not in added


def normalizer(*, prefix: bool) -> normalizers.Normalizer:
    """What llama.cpp does to the text between added tokens."""
    replace = normalizers.Replace(" ", SPACE)
    return normalizers.Sequence([normalizers.Prepend(SPACE), replace] if prefix else [replace])


def spacing(chat: "ChatFormat") -> Spacing | None:
    """The spacing with which llama.cpp gives prompts their tokens. None if not SentencePiece."""
    backend = chat.tokenizer.backend_tokenizer
    scheme = prepend_scheme(json.loads(backend.to_str()))
    if scheme is None:
        return None
    added = [
        token
        for token in backend.get_added_tokens_decoder().values()
        if token.special or is_matched_whole(token.content)
    ]
    can_strip = any(token.rstrip for token in added) and all(
        backend.token_to_id(token) is not None for token in (*NEVER_STRIPPING, "</s>")
    )
    # Each choice starts with the tokenizer's own rule. Another may still fit this chat template.
    prefixes = (True, False) if scheme in ("legacy", "always") else (False, True)
    texts = [prompt_text(chat, probe) for probe in _PROBES]
    ours = [[*map(backend.id_to_token, chat.template.encode(text))] for text in texts]
    for prefix, strips in product(prefixes, (True, False) if can_strip else (False,)):
        theirs = Tokenizer(backend.model)
        theirs.normalizer = normalizer(prefix=prefix)
        theirs.add_tokens([added_token(token.content, strips=strips) for token in added])
        for opening in ("", " "):
            encoded = (theirs.encode(opening + text).ids for text in texts)
            if [[*map(theirs.id_to_token, ids)] for ids in encoded] == ours:
                return Spacing(prefix, strips, opening)
    raise InputError(
        f"llama.cpp cannot put spaces around special tokens as the tokenizer of "
        f"{chat.tokenizer.name_or_path} does in this chat template, so its prompts would have "
        "other tokens. Set quantize.gguf=null, or choose another prompt.chat_template."
    )


def prompt_text(chat: "ChatFormat", messages: Sequence[Message]) -> str:
    """A prompt before it is encoded. Decoding its tokens would not give the same spaces."""
    return render(chat.template, with_one_system(chat.system, messages), chat.schemas).text


def unreachable(tokenizer: Tokenizer, tokens: Iterable[str]) -> list[str]:
    """The tokens that BPE leaves in two pieces for want of a merge. llama.cpp would join those."""
    pieces = ((token, [each.value for each in tokenizer.model.tokenize(token)]) for token in tokens)
    return [token for token, parts in pieces if len(parts) == 2 and "".join(parts) == token]


def added_token(text: str, *, strips: bool, special: bool = False) -> AddedToken:
    """An added token as llama.cpp matches it."""
    rstrip = strips and text not in NEVER_STRIPPING
    return AddedToken(text, special=special, normalized=False, rstrip=rstrip)


def _steps(part: Mapping[str, Any] | None, key: str) -> Sequence[Mapping[str, Any]]:
    return part.get(key, [part]) if part else []


def _step(step: Mapping[str, Any]) -> str:
    match step:
        case {"type": "Prepend", "prepend": "▁"}:
            return "prepend"
        case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
            return "replace"
        case {"type": "Split", "pattern": {"String": " "}, "invert": False}:
            return "split"
        case {"type": "Metaspace", "replacement": "▁"} if not step.get("split"):
            return str(step.get("prepend_scheme", "always"))
    return "unknown"
