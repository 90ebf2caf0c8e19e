"""The unit of data that every stage passes on."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from nightschool.types.message import Message

OWN_WORDS = "own_words"
"""The key in `extra` of the span of a question that is the row's own text.

The rest of the question is what its source adds to every row, such as a schema or an instruction.
"""

ANSWER_FORMATS = "answer_formats"
"""The key in `extra` of the forms that an answer may take, if that is not just `boxed`.

It holds a list of values of `prompt.answer`. Worked solutions are written in the first.
"""

ACCEPTED = "accepted"
"""The key in `extra` of a list of further references, each as right as `answer`."""

TEACHER = "teacher"
"""The key in `extra` of the settings of the teacher that curation asks for the answer."""

LABELLED_BY = "labelled_by"
"""The key in `extra` of the name of the teacher whose answer became the reference."""

ENVIRONMENT = "environment"
"""The key in `extra` of the environment's `name`, `settings` and `hash`. It is also the grader of
episodes that are scored by their rewards alone."""

ROW = "row"
"""The key in `extra` of a task's cells, which its environment may read."""

TASK = "task"
"""The key in `extra` of a hash of the row, where that and not the question tells tasks apart."""

GENERATED = "reasoning_gym"
"""The grader of reasoning-gym's problems, and the key in `extra` of what its scorer needs."""

MANY_ANSWERS = "(any answer that its scorer accepts)"
"""The reference of such a problem, if its generator gives none."""

IMAGE_SIZE = "image_size"
"""The key in `extra` of the last image's width and height, for a grader that needs them."""

DEMONSTRATIONS = "none"
"""The grader of problems whose reference is a reply to imitate, with nothing to check."""


@dataclass(frozen=True, slots=True)
class Problem:
    """A question with a checkable answer, which is always text."""

    question: str
    """The text of the last user turn."""
    answer: str
    """The reference answer, or a demonstration's reply. It is empty if the source is unlabelled."""
    solution: str | None = None
    source: str = ""
    tags: tuple[str, ...] = ()
    grader: str = "math"
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Whatever else the grader needs, as values that JSON can hold."""
    history: tuple[Message, ...] = field(default=(), kw_only=True)
    """The messages that come before the question."""
    followups: tuple[Message, ...] = field(default=(), kw_only=True)
    """The function calls and their results that stand between the question and the reply."""
    images: tuple[str, ...] = field(default=(), kw_only=True)
    """The names of the question's images, as `Message` has them."""

    def __hash__(self) -> int:
        """Tasks of an environment may differ in nothing but their rows."""
        return hash((self.question, self.answer, self.history, self.images, self.extra.get(TASK)))

    @property
    def messages(self) -> tuple[Message, ...]:
        """The conversation so far, which the model is to continue."""
        return *self.history, Message("user", self.question, images=self.images), *self.followups

    @property
    def id(self) -> str:
        """A hash of every message and image that ignores letter case, spacing and Unicode form."""
        text = normalise(self.question)
        # Normalised text has no line break, so no single question can have a conversation's id.
        for mark, messages in (("\n", self.history), ("\n\n", self.followups)):
            if messages:
                text += mark + json.dumps(
                    [(m.role, normalise(m.content), *m.tools, *m.images) for m in messages]
                )
        if self.images:
            text += "\n\n\n\n" + " ".join(self.images)
        if TASK in self.extra:
            text += f"\n\n\n{self.extra[TASK]}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def labelled(self) -> bool:
        """Whether there is an answer to grade against, or an environment that gives a score."""
        return self.is_scored_by_rewards or (bool(self.answer) and not self.is_demonstration)

    @property
    def is_episode(self) -> bool:
        """Whether it is played in an environment that its source names."""
        return ENVIRONMENT in self.extra

    @property
    def is_scored_by_rewards(self) -> bool:
        return self.grader == ENVIRONMENT

    @property
    def row(self) -> Mapping[str, Any]:
        """The cells of the row that an environment's task was read from, by their columns."""
        cells: Mapping[str, Any] = self.extra.get(ROW, {})
        return deepcopy(cells)  # One episode's changes must not reach the next.

    @property
    def seed(self) -> int:
        """For an environment's random numbers: the row's own `seed`, or else one from the id."""
        own = str(self.extra.get(ROW, {}).get("seed", "")).removesuffix(".0")
        return int(own) if own.isdecimal() else int(self.id, 16) % 2**31

    @property
    def is_posed_as_its_row(self) -> bool:
        """Whether the row has no question, so that its cells stand in for one."""
        return self.question == as_question(self.row)

    @property
    def is_demonstration(self) -> bool:
        return self.grader == DEMONSTRATIONS

    @property
    def model_labelled(self) -> bool:
        """Whether the reference is a teacher's answer, which may itself be wrong."""
        return LABELLED_BY in self.extra


def as_question(row: Mapping[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False, sort_keys=True)


def normalise(question: str) -> str:
    # NFC and not NFKC, which would make 2² the same question as 22.
    return " ".join(unicodedata.normalize("NFC", question).casefold().split())
