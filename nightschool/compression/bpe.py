"""Taking tokens out of a BPE tokenizer, as its tokenizer.json holds it."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

from nightschool.compression.gguf.sentence_piece import BYTES, SPACE
from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint


def can_trim(checkpoint: Checkpoint) -> bool:
    file = checkpoint.file("tokenizer.json")
    model = json.loads(file.read_bytes())["model"] if file else {}
    has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    has_more_tables = checkpoint.text_config().keys() & {
        "text_config",
        "vocab_size_per_layer_input",
    }
    return "merges" in model and not (has_affixes or has_more_tables or checkpoint.takes_images())


def check_trimmable(checkpoint: Checkpoint) -> None:
    if not can_trim(checkpoint):
        raise InputError(
            f"The vocabulary of {checkpoint.location} cannot be trimmed. That takes a text "
            "model with one table of embeddings, and a tokenizer.json with byte-level or "
            "SentencePiece BPE. Set distill.vocabulary=null."
        )


class Bpe:
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored, model = stored, stored["model"]
        self._ids: dict[str, int] = model["vocab"]
        self._tokens = {number: token for token, number in self._ids.items()}
        self._added = {token["id"] for token in stored["added_tokens"]}
        self._ranks = {tuple(pair): rank for rank, pair in enumerate(model["merges"])}

    @classmethod
    def of(cls, tokenizer: Any) -> Self:
        """Read a transformers tokenizer, which may differ from the file that it was loaded from."""
        return cls(json.loads(tokenizer.backend_tokenizer.to_str()))

    def choose(self, used: Collection[int], size: int) -> list[int]:
        """The ids to keep, in order: all that `used` needs, and then the commonest up to `size`.

        Text whose tokens are all among `used` is split as before, and any other text still encodes.
        BPE numbers its tokens as it learns them, so the lowest ids are the commonest.
        """
        kept = self._added | {n for n, token in self._tokens.items() if self._is_basic(token)}
        for number in used:
            kept |= self._with_parts(number)
        for number in sorted(self._tokens):
            if len(kept) >= size:
                break
            if len(new := self._with_parts(number) - kept) <= size - len(kept):
                kept |= new
        return sorted(kept)

    def trimmed(self, kept: Sequence[int]) -> str:
        """The text of a tokenizer.json that has only the ids `kept`, numbered anew from 0."""
        stored, place = self._stored, {old: new for new, old in enumerate(kept)}
        vocabulary = {self._tokens[old]: place[old] for old in kept if old in self._tokens}
        merges = [pair for pair in self._ranks if {*pair, "".join(pair)} <= vocabulary.keys()]
        changes = {
            "model": stored["model"] | {"vocab": vocabulary, "merges": merges},
            "added_tokens": [each | {"id": place[each["id"]]} for each in stored["added_tokens"]],
            "post_processor": _renumbered(stored["post_processor"], place),
            "padding": None,
        }
        return json.dumps({**stored, **changes})

    def _is_basic(self, token: str) -> bool:
        """Whether some text could not be written without this token."""
        model = self._stored["model"]
        if token == model.get("unk_token"):
            return True
        if not model.get("byte_fallback"):
            return len(token) == 1
        # Spelt in bytes, the mark for a space would not be decoded as one.
        return token in BYTES or token == SPACE or (len(token) == 1 and token < "\x80")

    def _with_parts(self, number: int) -> set[int]:
        """A token's id, with those of all the tokens that BPE passes through to form it."""
        if number in self._added or self._is_basic(token := self._tokens[number]):
            return {number}
        pieces, passed = list(token), {token, *token}
        while len(pieces) > 1:
            ranks = [self._ranks.get(pair, math.inf) for pair in pairwise(pieces)]
            if (best := min(ranks)) == math.inf:
                break
            at = ranks.index(best)
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
            passed.add(pieces[at])
        return {self._ids[piece] for piece in passed if piece in self._ids}


def _renumbered(processor: Any, place: Mapping[int, int]) -> Any:
    """A post-processor, which adds tokens such as BOS by their ids, with the new ids."""
    match processor:
        case {"ids": ids}:
            return processor | {"ids": [place[old] for old in ids]}
        case dict():
            return {key: _renumbered(value, place) for key, value in processor.items()}
        case [str(token), int(old)]:
            return [token, place[old]]
        case list():
            return [_renumbered(each, place) for each in processor]
    return processor
