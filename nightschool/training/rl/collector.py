"""Collecting an RL step's data: its problems, rollouts, rewards and advantages."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from nightschool.config.stages.rl import RlSettings
from nightschool.core.console import tally
from nightschool.grading.graders import Graders
from nightschool.models.chat_template import ChatFormat
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.training.rl.algorithms import OBJECTIVES, online_filter, standardised
from nightschool.training.rl.curriculum import CURRICULA, Outcome
from nightschool.training.rl.custom_rewards import CustomRewards
from nightschool.training.rl.downsampling import most_varied
from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.rl.hints import hints
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.rewards import reward_weights, rewarded
from nightschool.training.trainer.samples import TrainingSample
from nightschool.types.problem import Problem
from nightschool.types.sampling import Engine, Sampling, Tokens
from nightschool.types.trajectory import Trajectory


@dataclass(frozen=True)
class Experience:
    rows: list[list[TrainingSample]]
    """The training samples, with one list for each problem's group of rollouts."""
    unaided: list[Group]
    """Every group that was sampled without a hint, whether it is trained on or not."""
    hinted: list[Group]


def token_budget(settings: RlSettings, step: int) -> int:
    """The token limit at `step`: each of `rl.length_schedule` in turn, then `rl.max_tokens`.

    As in Vision-R1, each limit lasts for an equal share of the steps.
    """
    budgets = [*settings.length_schedule, settings.max_tokens]
    return budgets[step * len(budgets) // settings.steps]


class Collector:
    def __init__(
        self,
        train_set: RlProblems,
        chat: ChatFormat,
        graders: Graders,
        custom_rewards: CustomRewards,
        settings: RlSettings,
        seed: int,
    ) -> None:
        self.train_set, self.chat, self.settings, self.seed = train_set, chat, settings, seed
        self.curriculum = CURRICULA[settings.select](train_set, settings, seed)
        self.objective = OBJECTIVES[settings.method]
        self.filter = online_filter(settings)
        self.weights = reward_weights(settings)
        self.graders, self.custom_rewards = graders, custom_rewards
        self.drawn: Counter[str] = Counter()
        """Rollouts of each problem so far, so that the next ones get fresh random numbers."""

    def state(self) -> dict[str, Any]:
        return {"selector": self.curriculum.memory, "drawn": dict(self.drawn)}

    def restore(self, state: dict[str, Any]) -> None:
        self.curriculum.memory, self.drawn = state["selector"], Counter(state["drawn"])

    @property
    def longest_prompt(self) -> int:
        return max(
            len(self.chat.prompt(problem.messages)) + max(map(len, self._hints(problem)), default=0)
            for problem in self.train_set.problems
        )

    def collect(self, engine: Engine, step: int) -> Experience:
        sampling = Sampling(
            token_budget(self.settings, step), self.settings.temperature, seed=self.seed
        )
        wanted = count = self.settings.problems_per_step
        kept: list[Group] = []
        unaided: list[Group] = []
        hinted: list[Group] = []
        for _ in range(self.filter.rounds if self.filter else 1):
            places = self.curriculum.choose(count, step)
            groups = self._sample(
                engine, sampling, [(self.train_set.problems[n], ()) for n in places]
            )
            for place, group in zip(places, groups, strict=True):
                self.curriculum.observe(place, self._outcome(group))
            unaided += groups
            hinted += self._give_hints(engine, sampling, groups)
            kept += filter(self._within_filter, groups)
            if len(kept) >= wanted:
                break
            # Sample enough further problems to fill the batch, if the filter keeps the same share.
            count = min(wanted, math.ceil((wanted - len(kept)) * len(unaided) / max(1, len(kept))))
        rows = [self.rows(group) for group in kept[:wanted]]
        # With nothing to train on, pass rows of zero advantage so that entropy is still logged.
        if not any(rows):
            trajectories = (rollout.trajectory for rollout in unaided[0].rollouts)
            some = [TrainingSample.of(each) for each in trajectories if each.tokens]
            rows = [some[: self.settings.keep_rollouts]]
        return Experience(rows, unaided, hinted)

    def rows(self, group: Group) -> list[TrainingSample]:
        decided = rewarded(group, self.weights)
        if keep := self.settings.keep_rollouts:
            decided = [decided[n] for n in most_varied([reward for _, reward in decided], keep)]
        advantages = self.objective.advantages(
            [reward for _, reward in decided], [bool(rollout.right) for rollout, _ in decided]
        )
        return [
            TrainingSample.of(rollout.trajectory, advantage)
            for (rollout, _), advantage in zip(decided, advantages, strict=True)
            if rollout.trajectory.tokens and (rollout.ended or not self.objective.drops_truncated)
        ]

    def _outcome(self, group: Group) -> Outcome:
        """Sum up a group for the curriculum, always by GRPO's advantages.

        NSR's would mislead it, since they are largest where every rollout is wrong.
        """
        rewards = [reward for _, reward in rewarded(group, self.weights)]
        sizes = [abs(advantage) for advantage in standardised(rewards, ())]
        return Outcome(group.right, group.wrong, fmean(sizes or [0.0]))

    def _within_filter(self, group: Group) -> bool:
        rate, band = group.pass_rate, self.filter
        return not band or (rate is not None and band.low <= rate <= band.high)

    def _give_hints(self, engine: Engine, sampling: Sampling, groups: list[Group]) -> list[Group]:
        """Resample each all-wrong group with longer and longer hints, until a rollout is right.

        The last attempt replaces the group in `groups`. Returns every hinted group that was
        sampled.
        """
        waiting = {n: self._hints(g.problem) for n, g in enumerate(groups) if g.pass_rate == 0}
        drawn = []
        while waiting := {n: left for n, left in waiting.items() if left and not groups[n].right}:
            tries = [(groups[n].problem, left.pop(0)) for n, left in waiting.items()]
            for n, group in zip(waiting, self._sample(engine, sampling, tries), strict=True):
                groups[n] = group
                drawn.append(group)
        return drawn

    def _hints(self, problem: Problem) -> list[Tokens]:
        trace = self.settings.hints and self.train_set.traces.get(problem.id)
        if not trace:
            return []
        return hints(trace, problem.answer, self.settings.hints, self.chat, problem.extra)

    def _sample(
        self, engine: Engine, sampling: Sampling, tries: Sequence[tuple[Problem, Tokens]]
    ) -> list[Group]:
        """Sample and grade a group for each problem, whose rollouts continue from its hint."""
        size = self.settings.rollouts
        episodes = []
        for problem, hint in tries:
            first = self.drawn[problem.id]
            episodes += [Episode(problem, first + number, prefix=hint) for number in range(size)]
            self.drawn[problem.id] += size
        trajectories = run_episodes(engine, TokenRenderer(self.chat), episodes, sampling)
        tally["generated"] += len(trajectories)

        responses = [
            self.chat.response(e.prefix + t.tokens) if e.prefix and not t.calls else t.text
            for e, t in zip(episodes, trajectories, strict=True)
        ]
        rollouts = self._graded(trajectories, responses)
        return [
            Group.of(problem, rollouts[n * size : (n + 1) * size], self.graders)
            for n, (problem, _) in enumerate(tries)
        ]

    def _graded(
        self, trajectories: Sequence[Trajectory], responses: Sequence[str]
    ) -> list[Rollout]:
        problems = [trajectory.problem for trajectory in trajectories]
        # A truncated rollout is wrong whatever it says, so it is graded as empty to save time.
        pairs = zip(trajectories, responses, strict=True)
        ended = [response if each.finish == "stop" else "" for each, response in pairs]
        rollouts = map(Rollout.of, trajectories, self.graders.grade_all(problems, ended))
        earned = self.custom_rewards(problems, responses)
        return [replace(each, added=added) for each, added in zip(rollouts, earned, strict=True)]
