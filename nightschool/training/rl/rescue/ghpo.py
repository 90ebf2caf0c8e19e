"""Hints, as in GHPO: if every rollout fails, the policy continues from part of a right trace."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from nightschool.models.chat.chat_template import ChatFormat
from nightschool.training.rl.groups import Group
from nightschool.training.rl.rescue.base import Rescue, failed, try_in_turn
from nightschool.training.rl.rescue.leaks import before_answer, before_form
from nightschool.training.rl.sampler import Attempt, Sampler
from nightschool.types.problem import ACCEPTED, ANSWER_FORMATS, Problem
from nightschool.types.sampling import Tokens


class Ghpo(Rescue):
    """A failed group is sampled from longer and longer hints, and its last attempt replaces it."""

    def apply(self, groups: list[Group], sampler: Sampler, step: int) -> list[Group]:
        attempts = {
            place: [Attempt(problem, prefix=hint) for hint in self._hints(problem)]
            for place, problem in failed(groups).items()
        }
        return try_in_turn(attempts, sampler, groups.__setitem__)

    def added_tokens(self, problem: Problem) -> int:
        return max(map(len, self._hints(problem)), default=0)

    def _hints(self, problem: Problem) -> list[Tokens]:
        if not (trace := self.train_set.traces.get(problem.id)):
            return []
        return hints(trace, problem.answer, self.settings.hints, self.chat, problem.extra)


def hints(
    trace: str,
    answer: str,
    shares: Sequence[float],
    chat: ChatFormat,
    extra: Mapping[str, Any] | None = None,
) -> list[Tokens]:
    """The opening of the trace at each of the `shares` of its length, cut before the answer.

    The problem's `extra` gives the answer's forms and the other accepted answers.
    """
    tokens = chat.completion(chat.before_any_call(trace))[:-1]
    safe, extra = chat.response(tokens), extra or {}
    for form in extra.get(ANSWER_FORMATS, ()):
        safe = before_form(safe, form)
    for each in (answer, *extra.get(ACCEPTED, ())):
        safe = before_answer(safe, each)
    most = bisect_right(
        range(1, len(tokens) + 1), len(safe), key=lambda count: len(chat.response(tokens[:count]))
    )
    counts = {min(most, int(share * len(tokens))) for share in shares}
    return [tokens[:count] for count in sorted(counts) if count]
