"""How a scorer reads a response: as which tokens, and at which of them it gives a score."""

from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix
from typing import NamedTuple, Self

from pydantic import BaseModel, ValidationError

from nightschool.config.stages.scorer import Reduction, ScorerKind
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.types.message import Message
from nightschool.types.reasoning import split_reasoning
from nightschool.types.sampling import Tokens

CONFIG_KEY = "nightschool_scorer"
"""The key in a scorer's config.json that holds its `ScorerDescription`."""

QUESTION = "Is that right?"
"""What a generative scorer is asked after a response."""


class ScorerDescription(BaseModel, frozen=True):
    """The settings that a scorer was trained with, and must be used with."""

    kind: ScorerKind
    system: str
    reasoning: bool
    separator: str
    reduce: Reduction
    likelihood: float

    @property
    def is_classifier(self) -> bool:
        """Otherwise it is a language model, whose score is its logit of Yes less that of No."""
        return self.kind in ("outcome", "pairwise")

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        try:
            return cls.model_validate(checkpoint.config().get(CONFIG_KEY))
        except ValidationError:
            raise InputError(
                f"{checkpoint.location} was not made by the scorer stage. Name a copy of "
                "artifacts/scorer/model, or the `scorer` folder of a release."
            ) from None


class ScorerInput(NamedTuple):
    tokens: Tokens
    positions: tuple[int, ...]
    """The tokens at which a score is read: one for each step, or one for the whole response."""
    start: int
    """The first token whose own probability may count in a score."""


class ScorerFormat:
    def __init__(self, chat: ChatFormat, description: ScorerDescription) -> None:
        self.chat, self.description = chat, description

    def encode(
        self, messages: Sequence[Message], steps: Sequence[str], *, ended: bool = True
    ) -> ScorerInput:
        """Only a process scorer tells the steps apart, or reads a response that has not ended."""
        chat, prompt = self.chat, self.chat.prompt(messages)
        if self.description.kind == "process":
            return self._by_steps(prompt, steps, ended=ended)
        text = "".join(steps)
        text = text if self.description.reasoning else split_reasoning(text)[1].strip()
        tokens = prompt + chat.target(text, messages).tokens
        if self.description.kind == "generative":
            tokens += self._question[0]
            return ScorerInput(tokens, (len(tokens) - 1,), len(tokens))
        tokens += chat.after_last_reply
        # A sequence classifier of transformers is read at its last token that is not the pad token.
        last = next(n for n in reversed(range(len(tokens))) if tokens[n] != chat.pad_token)
        return ScorerInput(tokens, (last,), len(tokens))

    def verdict_token(self, right: bool) -> int:
        """The token with which a language model starts to say Yes, or No."""
        _, yes, no = self._question
        return yes if right else no

    def _by_steps(self, prompt: Tokens, steps: Sequence[str], *, ended: bool) -> ScorerInput:
        """Each step is tokenized by itself, so that its score is the same whatever follows it.

        White space at its end goes with the next step, as a policy's tokens may have it.
        """
        template, tokens, positions, space = self.chat.template, list(prompt), [], ""
        for step in steps:
            tokens += template.encode(template.as_text(space + step.rstrip()))
            positions.append(len(tokens) - 1)
            space = step[len(step.rstrip()) :]
        if ended:
            positions[-1] = len(tokens)
            tokens.append(template.end_of_turn)
        return ScorerInput(tuple(tokens), tuple(positions), len(prompt))

    @cached_property
    def _question(self) -> tuple[Tokens, int, int]:
        """The tokens from a response to the verdict, and the first token of Yes and of No."""
        yes, no = self.chat.completion("Yes"), self.chat.completion("No")
        shared = len(commonprefix([yes, no]))  # noqa: RUF071
        asked = self.chat.observation([Message("user", QUESTION)])
        return asked + yes[:shared], yes[shared], no[shared]
