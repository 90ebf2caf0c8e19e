"""A tokenizer's results, kept on disk so that cached samples can be found without loading it.

Samples are cached by their prompts' token ids. Only `AutoTokenizer` gives the right ids for every
model, and importing it imports torch, which takes longer than the rest of a fully cached stage.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken

from nightschool.core.hashing import digest
from nightschool.models.chat.template import TEMPLATE_DATE, TEMPLATE_FAULTS, TemplateMessage
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.tokenizer import load_tokenizer

_MOST_UNSAVED = 1024


class CachedTokenizer:
    """The part of a transformers tokenizer that `ChatFormat` uses. The real one loads on a miss."""

    def __init__(self, folder: Path, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        # Named like the model's sample files, so that `gc` keeps or deletes them together.
        self._path = folder / f"{checkpoint.content[:24]}-tokenizer.sqlite"
        self._libraries = version("transformers"), version("tokenizers")
        self._unsaved: dict[str, bytes] = {}

        self.name_or_path = checkpoint.location
        self.chat_template = self._attribute("chat_template")
        self.eos_token_id = self._attribute("eos_token_id")
        self.pad_token_id = self._attribute("pad_token_id")
        self.added_tokens_decoder = {
            number: AddedToken(content, special=special)
            for number, content, special in self._cached("added tokens", self._added_tokens)
        }

    def encode(self, text: str, **options: Any) -> Any:
        return self._cached(("encode", text, options), lambda: self._real.encode(text, **options))

    def decode(self, tokens: Sequence[int]) -> Any:
        return self._cached(("decode", tokens), lambda: self._real.decode(tokens))

    def apply_chat_template(
        self, messages: list[TemplateMessage], strftime_now: Callable[[str], str], **options: Any
    ) -> Any:
        def render() -> dict[str, str]:
            real = self._real.apply_chat_template
            try:
                return {"text": real(messages, strftime_now=strftime_now, **options)}
            except TEMPLATE_FAULTS as error:  # A template is probed by what it refuses.
                return {"error": str(error)}

        # The key uses JSON text, because the order of keys in a tool's schema affects the result.
        arguments = json.dumps([messages, options, str(TEMPLATE_DATE)])
        result = self._cached(("render", self.chat_template, arguments), render)
        if "error" in result:
            raise TemplateError(result["error"])
        return result["text"]

    def close(self) -> None:
        self._save()
        if database := vars(self).pop("_database", None):
            database.close()

    def _save(self) -> None:
        """Save the new results. A failure to save them only costs time in the next run."""
        try:
            with self._database as database:
                database.executemany("REPLACE INTO results VALUES (?, ?)", self._unsaved.items())
        except (OSError, sqlite3.OperationalError):
            pass  # The disk is full, or another process holds the file.
        except sqlite3.DatabaseError:
            self._path.unlink(missing_ok=True)  # It is damaged.
        self._unsaved.clear()

    @cached_property
    def _real(self) -> Any:
        return load_tokenizer(self._checkpoint)

    @cached_property
    def _database(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, check_same_thread=False)
        database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, entry BLOB)")
        return database

    def _attribute(self, name: str) -> Any:
        return self._cached(name, lambda: getattr(self._real, name))

    def _added_tokens(self) -> list[tuple[int, str, bool]]:
        return [(n, t.content, t.special) for n, t in self._real.added_tokens_decoder.items()]

    def _cached(self, call: object, compute: Callable[[], object]) -> Any:
        key = digest(self._libraries, call)
        # Once the tokenizer is loaded, it is as quick as the lookup.
        if "_real" not in vars(self):
            with suppress(OSError, sqlite3.DatabaseError, zlib.error, TypeError, ValueError):
                found = self._database.execute("SELECT entry FROM results WHERE key = ?", (key,))
                if row := found.fetchone():
                    return json.loads(zlib.decompress(row[0]))
        value = compute()
        self._unsaved[key] = zlib.compress(json.dumps(value).encode(), 1)
        if len(self._unsaved) >= _MOST_UNSAVED:
            self._save()
        return value
