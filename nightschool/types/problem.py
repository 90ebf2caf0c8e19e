"""The unit of data that every stage passes on."""

import hashlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

OWN_WORDS = "own_words"
"""In `extra`: where the row's own words start and end in a question that the source added to."""


@dataclass(frozen=True, slots=True)
class Problem:
    """A question with a checkable answer, which is always text."""

    question: str
    answer: str
    """Empty where the source is unlabelled."""
    solution: str | None = None
    source: str = ""
    tags: tuple[str, ...] = ()
    grader: str = "math"
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Whatever else the grader needs, as values that JSON can hold."""

    @property
    def id(self) -> str:
        """The same for questions that differ only in letter case, spacing or Unicode form."""
        return hashlib.sha256(normalise(self.question).encode()).hexdigest()[:16]

    @property
    def labelled(self) -> bool:
        """Whether there is an answer to grade against."""
        return bool(self.answer)


def normalise(question: str) -> str:
    # NFC and not NFKC, which would make 2² the same question as 22.
    return " ".join(unicodedata.normalize("NFC", question).casefold().split())
