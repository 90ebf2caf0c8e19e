"""Pairs of responses to one question, of which one is the better."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from nightschool.core.errors import InputError
from nightschool.data.ingest.preferences import Preference
from nightschool.models.chat_template import ChatFormat, Target, Tokens
from nightschool.rollouts.policy import GradedSample
from nightschool.types.sampling import Sample

PAIRS = pa.schema([(name, pa.string()) for name in ("question", "chosen", "rejected", "reason")])

Reason = Literal["right", "shorter", "given"]


@dataclass(frozen=True)
class Pair:
    question: str
    prompt: Tokens
    chosen: Target
    rejected: Target
    reason: Reason
    texts: tuple[str, str]
    """Of the chosen and the rejected, with any calls in tags."""

    @property
    def tokens(self) -> dict[str, Sequence[int]]:
        """By TRL's names, and with which of them the model wrote."""
        return {
            "prompt_ids": self.prompt,
            "chosen_ids": self.chosen.tokens,
            "rejected_ids": self.rejected.tokens,
            "chosen_own": self.chosen.own,
            "rejected_own": self.rejected.own,
        }

    @property
    def length(self) -> int:
        return len(self.prompt) + max(len(self.chosen.tokens), len(self.rejected.tokens))

    @property
    def row(self) -> dict[str, str]:
        return dict(zip(PAIRS.names, (self.question, *self.texts, self.reason), strict=True))


def written_pair(preference: Preference, chat: ChatFormat) -> Pair:
    question, chosen, rejected = preference
    responses = chat.target(chosen), chat.target(rejected)
    return Pair(question, chat.prompt(question), *responses, "given", (chosen, rejected))


def graded_pairs(
    attempts: Sequence[GradedSample], chat: ChatFormat, longer: float | None
) -> Iterator[Pair]:
    """The shortest right sample over a wrong one, and over a right one `longer` times as long."""
    right: list[Sample] = []
    wrong: list[Sample] = []
    for attempt in attempts:
        if not attempt.verdict.failed:
            whole = attempt.verdict.correct and attempt.sample.finish == "stop"
            (right if whole else wrong).append(attempt.sample)
    if not right:
        return
    question = attempts[0].problem.question
    shortest, longest = (pick(right, key=lambda sample: sample.length) for pick in (min, max))

    def over(worse: Sample, reason: Reason) -> Pair:
        chosen, rejected = (Target(sample.tokens, sample.given) for sample in (shortest, worse))
        texts = shortest.text, worse.text
        return Pair(question, chat.prompt(question), chosen, rejected, reason, texts)

    if wrong:
        yield over(wrong[0], "right")
    if longer and longest.length >= longer * shortest.length:
        yield over(longest, "shorter")


def fitting_pairs(pairs: Sequence[Pair], max_length: int) -> list[Pair]:
    """One that is too long is left out whole: the cut could remove all that the two differ in."""
    if not pairs:
        raise InputError(
            "No problem has both a right sample and a worse one, so there is nothing to prefer. "
            "Raise prefer.samples, prefer.temperature or prefer.max_tokens, or give prefer.pairs."
        )
    if fitting := [pair for pair in pairs if pair.length <= max_length]:
        return fitting
    raise InputError(
        f"Every pair is longer than {max_length} tokens, the shortest being "
        f"{min(pair.length for pair in pairs)}. Raise prefer.max_length."
    )
