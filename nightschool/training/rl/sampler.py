"""Sampling and grading groups of rollouts from the policy as it is at one step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nightschool.config.stages.rl import RlSettings
from nightschool.core.console import tally
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.episodes import Episode, run_episodes, to_grade, verdicts_on
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.training.rl.custom_rewards import CustomRewards
from nightschool.training.rl.groups import Group, Rollout, voted
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.sampling import Engine, Request, Sampling, Tokens
from nightschool.types.trajectory import Trajectory


class Attempt(NamedTuple):
    problem: Problem
    """What the rollouts are graded against."""
    asked: Problem | None = None
    """What the policy is shown, if that is not the problem as it stands."""
    prefix: Tokens = ()
    """Tokens that each rollout continues from."""


@dataclass(frozen=True)
class Sampler:
    engine: Engine
    sampling: Sampling
    step: int
    """The step of the weights in `engine`."""
    chat: ChatFormat
    graders: Graders
    custom_rewards: CustomRewards
    settings: RlSettings
    drawn: Counter[str]
    """Rollouts of each problem so far, so that the next ones get fresh random numbers."""

    def groups(self, attempts: Sequence[Attempt], size: int | None = None) -> list[Group]:
        """Sample and grade `size` rollouts for each attempt, or else `rl.rollouts`."""
        size = size or self.settings.rollouts
        episodes = []
        for problem, asked, prefix in attempts:
            indices = range(self.drawn[problem.id], self.drawn[problem.id] + size)
            episodes += [Episode(asked or problem, index, prefix=prefix) for index in indices]
            self.drawn[problem.id] += size
        renderer = TokenRenderer(self.chat)
        sampled = run_episodes(self.engine, renderer, episodes, self.sampling, self.graders)
        tally["generated"] += len(sampled)

        trajectories = [
            replace(each, problem=attempts[place // size].problem)
            for place, each in enumerate(sampled)
        ]
        responses = [
            self.chat.response(e.prefix + t.tokens) if e.prefix and not t.calls else t.text
            for e, t in zip(episodes, trajectories, strict=True)
        ]
        rollouts = self._graded(trajectories, responses)
        groups = [
            Group(attempt.problem, rollouts[n * size : (n + 1) * size])
            for n, attempt in enumerate(attempts)
        ]
        return [voted(each, self.graders) for each in groups] if self.settings.votes else groups

    def replies(self, conversations: Sequence[Sequence[Message]], max_tokens: int) -> list[str]:
        """The policy's next message in each conversation, without its reasoning."""
        requests = [Request(self.chat.prompt(each), self.step) for each in conversations]
        sampling = replace(self.sampling, max_tokens=max_tokens, logprobs=False)
        samples = dict(self.engine.generate(requests, sampling)) if requests else {}
        tally["generated"] += len(samples)
        return [split_reasoning(samples[each].text)[1].strip() for each in requests]

    def _graded(
        self, trajectories: Sequence[Trajectory], responses: Sequence[str]
    ) -> list[Rollout]:
        problems = [trajectory.problem for trajectory in trajectories]
        # A truncated rollout is wrong whatever it says, so it is graded as empty to save time.
        pairs = zip(trajectories, responses, strict=True)
        answers = [
            (each.problem, to_grade(each, "" if each.is_void else text)) for each, text in pairs
        ]
        rollouts = map(Rollout.of, trajectories, verdicts_on(answers, self.graders, lenient=False))
        cut_off = {place for place, each in enumerate(trajectories) if each.finish != "stop"}
        earned = self.custom_rewards(problems, responses, cut_off)
        return [
            replace(each, added=added, step=self.step)
            for each, added in zip(rollouts, earned, strict=True)
        ]
