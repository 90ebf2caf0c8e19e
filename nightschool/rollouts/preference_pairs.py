"""Preference pairs for DPO, from the user's file or from a model's samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from nightschool.core.errors import InputError
from nightschool.core.spool import Spool
from nightschool.data.ingest.preferences import Preference
from nightschool.models.chat.chat_template import ChatFormat, Target
from nightschool.rollouts.length_warnings import warn_of_dropped
from nightschool.rollouts.search.first_error import FirstError
from nightschool.types.sampling import Tokens
from nightschool.types.steps import step_ends
from nightschool.types.trajectory import Trajectory

PAIRS = pa.schema([(name, pa.string()) for name in ("question", "chosen", "rejected", "reason")])

Reason = Literal["right", "shorter", "given", "solution", "step"]

NO_PAIRS = {
    "sample": "No problem has both a right sample and a worse one",
    "solution": "No sample differs from its problem's solution",
    "step": "No problem has both a right sample and a wrong one",
}
"""Why sampling gave no pair, for each value of `prefer.chosen`."""


@dataclass(frozen=True)
class Pair:
    question: str
    prompt: Tokens
    chosen: Target
    rejected: Target
    reason: Reason
    texts: tuple[str, str]
    """The chosen and the rejected response as text, with any tool calls in tags."""

    @property
    def tokens(self) -> dict[str, Sequence[int]]:
        """The pair as a row for TRL's trainer, with each response's loss mask under `_own`.

        The row's hash orders the training and names its checkpoints, so its keys must not change.
        """
        return {
            "prompt_ids": self.prompt,
            "chosen_ids": self.chosen.tokens,
            "rejected_ids": self.rejected.tokens,
            "chosen_own": self.chosen.loss_mask,
            "rejected_own": self.rejected.loss_mask,
        }

    @property
    def length(self) -> int:
        return len(self.prompt) + max(len(self.chosen.tokens), len(self.rejected.tokens))

    @property
    def row(self) -> dict[str, str]:
        return dict(zip(PAIRS.names, (self.question, *self.texts, self.reason), strict=True))


def written_pair(preference: Preference, chat: ChatFormat) -> Pair:
    (question, chosen, rejected, _), messages = preference, preference.messages
    responses = chat.target(chosen, messages), chat.target(rejected, messages)
    return Pair(question, chat.prompt(messages), *responses, "given", (chosen, rejected))


def graded_pairs(group: Sequence[Trajectory], longer: float | None) -> Iterator[Pair]:
    """Pair the shortest right response with a wrong one, and with the longest right one.

    The second pair is made only if the longest is at least `longer` times as long.
    """
    right: list[Trajectory] = []
    wrong: list[Trajectory] = []
    for each in group:
        if not each.verdict.failed:
            (right if each.verdict.correct and each.finish == "stop" else wrong).append(each)
    if not right:
        return
    shortest, longest = (pick(right, key=lambda each: each.length) for pick in (min, max))

    def over(worse: Trajectory, reason: Reason) -> Pair:
        chosen, rejected = (Target(each.tokens, each.loss_mask) for each in (shortest, worse))
        texts = shortest.shown, worse.shown
        return Pair(worse.problem.question, worse.prompt, chosen, rejected, reason, texts)

    # An environment that ignores its seed may open each episode differently.
    if wrong := [each for each in wrong if each.prompt == shortest.prompt]:
        yield over(wrong[0], "right")
    is_longer = longer and longest.length >= longer * shortest.length
    if is_longer and longest.prompt == shortest.prompt:
        yield over(longest, "shorter")


def solution_pairs(group: Sequence[Trajectory], chat: ChatFormat) -> Iterator[Pair]:
    """Pair a demonstration's reply with each distinct sample that differs from it, as in SPIN."""
    problem = group[0].problem
    chosen = chat.target(problem.answer, problem.messages)
    # Compared as text, since a model may write the same text in other tokens.
    seen = {problem.answer.strip(), chat.response(chosen.tokens).strip()}
    for each in group:
        if each.tokens and each.tokens != chosen.tokens and each.text.strip() not in seen:
            seen.add(each.text.strip())
            rejected, texts = Target(each.tokens, each.loss_mask), (problem.answer, each.text)
            yield Pair(problem.question, each.prompt, chosen, rejected, "solution", texts)


def step_pairs(errors: Sequence[FirstError], chat: ChatFormat, separator: str) -> Iterator[Pair]:
    """Pair each distinct first wrong step with the step that a right response takes in its place.

    The steps that the two share join the prompt, as in Step-DPO.
    """
    pairs = {}
    for error in errors:
        shared, wrong = error.prefix(error.good), error.prefix(error.good + 1)
        ends = (
            end for end in step_ends(error.right, chat.response, separator) if end > len(shared)
        )
        right = error.right[: next(ends)]
        # A right response may take the same step, if the completions were only unlucky.
        if error.bad == error.good + 1 and right != wrong != shared:
            steps = (each[len(shared) :] for each in (right, wrong))
            chosen, rejected = (Target(each, (True,) * len(each)) for each in steps)
            sample, texts = error.wrong, (chat.response(right), chat.response(wrong))
            prompt = sample.prompt + shared
            pairs[wrong] = Pair(sample.problem.question, prompt, chosen, rejected, "step", texts)
    return iter(pairs.values())


def fitting_pairs(
    pairs: Sequence[Pair], max_length: int, scratch: Path | None = None, chosen: str = "sample"
) -> Spool[Pair]:
    """The pairs that fit `max_length`. None is cut, as that could remove what the two differ in."""
    if not pairs:
        raise InputError(
            f"{NO_PAIRS[chosen]}, so there is nothing to prefer. "
            "Raise prefer.samples, prefer.temperature or prefer.max_tokens, or give prefer.pairs."
        )
    if fitting := Spool(scratch, (pair for pair in pairs if pair.length <= max_length)):
        warn_of_dropped(len(pairs) - len(fitting), len(pairs), "pairs", "prefer", max_length)
        return fitting
    raise InputError(
        f"Every pair is longer than {max_length} tokens, the shortest being "
        f"{min(pair.length for pair in pairs)}. Raise prefer.max_length."
    )
