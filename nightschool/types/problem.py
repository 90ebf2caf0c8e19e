"""The unit of data that every stage passes on."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nightschool.types.message import Message

OWN_WORDS = "own_words"
"""The key in `extra` of the span of a question that is the row's own text.

The rest of the question is what its source adds to every row, such as a schema or an instruction.
"""


@dataclass(frozen=True, slots=True)
class Problem:
    """A question with a checkable answer, which is always text."""

    question: str
    """The text of the last user turn."""
    answer: str
    """The reference answer, which is empty if the source is unlabelled."""
    solution: str | None = None
    source: str = ""
    tags: tuple[str, ...] = ()
    grader: str = "math"
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Whatever else the grader needs, as values that JSON can hold."""
    history: tuple[Message, ...] = field(default=(), kw_only=True)
    """The messages that come before the question."""

    @property
    def messages(self) -> tuple[Message, ...]:
        """The conversation so far, which ends with the question."""
        return *self.history, Message("user", self.question)

    @property
    def id(self) -> str:
        """A hash of every message that ignores letter case, spacing and Unicode form."""
        text = normalise(self.question)
        if self.history:
            # Normalised text has no line break, so no single question can have this id.
            text += "\n" + json.dumps([(m.role, normalise(m.content)) for m in self.history])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def labelled(self) -> bool:
        """Whether there is an answer to grade against."""
        return bool(self.answer)


def normalise(question: str) -> str:
    # NFC and not NFKC, which would make 2² the same question as 22.
    return " ".join(unicodedata.normalize("NFC", question).casefold().split())
