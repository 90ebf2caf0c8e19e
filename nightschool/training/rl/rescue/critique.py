"""Critique-GRPO: the policy criticises and rewrites its wrong rollouts, and a right rewrite joins.

The critique is written without the answer, so it cannot give that away.
"""

from dataclasses import replace

from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.rl.rescue.base import joined_by, marked, shortest_right
from nightschool.training.rl.rescue.retry import WORDING_TOKENS, Retrying
from nightschool.training.rl.sampler import Attempt, Sampler
from nightschool.types.message import IMAGE_MARK, Message
from nightschool.types.problem import Problem
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN

_ASK_FOR_A_CRITIQUE = (
    "That is wrong. Say briefly where the mistake is, and do not answer again yet."
)
_ASK_FOR_A_REWRITE = "Now answer from the start, without mentioning your first try.\n\n{question}"


class Critique(Retrying):
    def try_again(
        self, groups: list[Group], problems: dict[int, Problem], sampler: Sampler
    ) -> list[Group]:
        wrong = [(n, each) for n in problems for each in groups[n].rollouts if each.right is False]
        talks = [_told_it_is_wrong(each) for _, each in wrong]
        critiques = sampler.replies(talks, self.retry.max_tokens)
        attempts = [
            _rewriting(problems[place], (*talk, Message("assistant", critique)))
            for (place, _), talk, critique in zip(wrong, talks, critiques, strict=True)
        ]
        rewrites: dict[int, list[Rollout]] = {place: [] for place in problems}
        for (place, _), group in zip(wrong, sampler.groups(attempts, size=1), strict=True):
            rewrites[place] += marked(group, "rewrite").rollouts
        for place, rollouts in rewrites.items():
            if best := shortest_right(rollouts):
                groups[place] = joined_by(groups[place], self._as_a_first_try(best))
        return [Group(problems[place], rollouts) for place, rollouts in rewrites.items()]

    def added_tokens(self, problem: Problem) -> int:
        first_try = self.chat.context_needed(self.settings.max_tokens)
        question = len(self.chat.completion(problem.question))
        return first_try + self.retry.max_tokens + question + WORDING_TOKENS

    def _as_a_first_try(self, rewrite: Rollout) -> Rollout:
        prompt = self.chat.prompt(rewrite.trajectory.problem.messages)
        return replace(rewrite, trajectory=replace(rewrite.trajectory, prompt=prompt))


def _told_it_is_wrong(rollout: Rollout) -> tuple[Message, ...]:
    # Chat templates hide the reasoning of earlier turns, which is where the mistake is.
    text = rollout.trajectory.text.replace(THINK_OPEN, "").replace(THINK_CLOSE, "\n").strip()
    asked = rollout.trajectory.problem.messages
    return *asked, Message("assistant", text), Message("user", _ASK_FOR_A_CRITIQUE)


def _rewriting(problem: Problem, talk: tuple[Message, ...]) -> Attempt:
    question = _ASK_FOR_A_REWRITE.format(question=problem.question)
    asked = question.replace(IMAGE_MARK, "") if problem.images else question  # They are in `talk`.
    return Attempt(problem, replace(problem, history=talk, question=asked, images=(), followups=()))
