"""Vocabulary trimming: keep only the embeddings of the tokens that a task needs."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedModel

from nightschool.compression.bpe import Bpe
from nightschool.core.errors import NightschoolError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, save_model, stored_dtype
from nightschool.models.tokenizer import load_tokenizer
from nightschool.models.vocabulary import token_ids

HELD_OUT_EVERY, MOST_HELD_OUT = 10, 1000


class TokenUse:
    """Which tokens the training conversations use."""

    def __init__(self, chat: ChatFormat, conversations: Iterable[Sequence[int]]) -> None:
        self._tokenizer: Any = chat.tokenizer.backend_tokenizer
        self._bpe = Bpe.of(chat.tokenizer)
        self._held_out: list[Sequence[int]] = []
        self._in_the_rest = {*chat.stop_tokens, chat.pad_token}
        for number, tokens in enumerate(conversations):
            if number % HELD_OUT_EVERY == 0 and len(self._held_out) < MOST_HELD_OUT:
                self._held_out.append(tokens)
            else:
                self._in_the_rest.update(tokens)

    def kept(self, size: int) -> list[int]:
        """The ids of a vocabulary of `size` tokens, or of more if the conversations need more."""
        return self._bpe.choose(self._in_the_rest.union(*self._held_out), size)

    def held_out_growth(self, size: int) -> float:
        """The share by which trimming to `size` lengthens conversations that it has not seen.

        A tenth of the conversations is held out, and encoded by a vocabulary chosen without it.
        """
        return self.growth(self._bpe.choose(self._in_the_rest, size))

    def growth(self, kept: Sequence[int]) -> float:
        """The share by which the held-out conversations are longer in only the tokens `kept`."""
        texts = [self._tokenizer.decode(each, skip_special_tokens=False) for each in self._held_out]
        before, after = (
            sum(len(tokenizer.encode(text, add_special_tokens=False)) for text in texts)
            for tokenizer in (self._tokenizer, Tokenizer.from_str(self._bpe.trimmed(kept)))
        )
        return after / before - 1


def ids_in_teacher(student: Checkpoint, teacher: Checkpoint) -> list[int]:
    """The teacher's ids of a trimmed student's tokens. There are none if it is not trimmed."""
    ours, theirs = token_ids(student), token_ids(teacher)
    return sorted(map(theirs.__getitem__, ours)) if ours.keys() < theirs.keys() else []


def save_trimmed(
    source: Checkpoint, tokenizer_of: Checkpoint, system: str, kept: Sequence[int], folder: Path
) -> Checkpoint:
    """Save a copy of the model that has only the tokens `kept`, whose logits are unchanged."""
    chat, dtype = ChatFormat.load(tokenizer_of, system), stored_dtype(source)
    model, place = load_model(source, dtype=dtype), {old: new for new, old in enumerate(kept)}
    # Gemma 3 1B's tokenizer has a token without an embedding, which must not be likely either.
    _keep_rows(model, [old if old < model.config.vocab_size else chat.pad_token for old in kept])
    for config in (model.config, model.generation_config):
        for name in [name for name in vars(config) if name.endswith("_token_id")]:
            ids = getattr(config, name)
            new = [place[n] for n in ids if n in place] if isinstance(ids, list) else place.get(ids)
            setattr(config, name, new)

    with TemporaryDirectory(dir=folder.parent) as draft:
        model.config.save_pretrained(draft)
        _save_tokenizer(chat, kept, Path(draft))
        tokenizer = load_tokenizer(Checkpoint(draft, None, content=""))
        tokens = chat.tokenizer.convert_ids_to_tokens(list(kept))
        if tokenizer.get_vocab() != {token: new for new, token in enumerate(tokens)}:
            raise NightschoolError(
                f"The trimmed tokenizer of {source.location} does not read back with the same "
                "tokens. Set distill.vocabulary=null and budget.size=null."
            )
        trimmed = ChatFormat(tokenizer, system, [place[token] for token in chat.stop_tokens])
        return save_model(model, trimmed, folder, dtype)


def _keep_rows(model: PreTrainedModel, kept: Sequence[int]) -> None:
    embeddings: Any = model.get_input_embeddings()
    head = model.get_output_embeddings()
    for parameter in {*embeddings.parameters(), *head.parameters()}:
        parameter.data = parameter.data[list(kept)]
    model.config.vocab_size = embeddings.num_embeddings = head.out_features = len(kept)


def _save_tokenizer(chat: ChatFormat, kept: Sequence[int], folder: Path) -> None:
    """Write only files that agree with the new ids. Others, such as merges.txt, hold the old."""
    for file in map(Path, chat.tokenizer.save_pretrained(folder)):
        if file.name == "tokenizer_config.json":
            config = json.loads(file.read_bytes())
            config.pop("added_tokens_decoder", None)
            file.write_text(json.dumps(config))
        elif file.suffix != ".jinja":
            file.unlink(missing_ok=True)
    (folder / "tokenizer.json").write_text(Bpe.of(chat.tokenizer).trimmed(kept))
