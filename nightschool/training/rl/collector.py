"""Collecting an RL step's data: its problems, rollouts and rewards."""

import math
from collections import Counter
from dataclasses import replace
from statistics import fmean
from typing import Any

from nightschool.config.stages.rl import RlSettings
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.environments.context import longest_prompt
from nightschool.training.rl.curriculum import CURRICULA, Outcome
from nightschool.training.rl.custom_rewards import CustomRewards
from nightschool.training.rl.downsampling import most_varied
from nightschool.training.rl.groups import Experience, Group
from nightschool.training.rl.objective.grpo import is_flat, standardised
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.rescue.choices import choose_rescues
from nightschool.training.rl.rewards import rewarded
from nightschool.training.rl.sampler import Attempt, Sampler
from nightschool.types.sampling import Engine, Sampling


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
        self.graders, self.custom_rewards = graders, custom_rewards
        self.curriculum = CURRICULA[settings.select](train_set, settings, seed)
        self.rescues = choose_rescues(train_set, chat, settings)
        self.filter = settings.online_filter
        self.drawn: Counter[str] = Counter()

    def state(self) -> dict[str, Any]:
        memories = {name: rescue.memory for name, rescue in self.rescues.items()}
        return {"selector": self.curriculum.memory, "drawn": dict(self.drawn), **memories}

    def restore(self, state: dict[str, Any]) -> None:
        self.curriculum.memory, self.drawn = state["selector"], Counter(state["drawn"])
        for name, rescue in self.rescues.items():
            rescue.memory = state.get(name, {})

    @property
    def longest_prompt(self) -> int:
        return max(
            longest_prompt(problem, self.chat, self.settings.max_tokens)
            + max((rescue.added_tokens(problem) for rescue in self.rescues.values()), default=0)
            for problem in self.train_set.problems
        )

    def collect(self, engine: Engine, step: int, age: int = 0) -> Experience:
        """The experience for `step`, from an engine whose weights will then be `age` steps old."""
        sampler = self._sampler(engine, step, age)
        wanted = count = self.settings.problems_per_step
        kept: list[Group] = []
        unaided: list[Group] = []
        helped: list[Group] = []
        rescued = 0
        for _ in range(self.filter.rounds if self.filter else 1):
            places = self.curriculum.choose(count, step)
            groups = sampler.groups([Attempt(self.train_set.problems[n]) for n in places])
            for place, group in zip(places, groups, strict=True):
                self.curriculum.observe(place, self._outcome(group))
            unaided += groups
            failed = [n for n, group in enumerate(groups) if group.failed]
            for rescue in self.rescues.values():
                helped += rescue.apply(groups, sampler, step)
            rescued += sum(bool(groups[n].right) for n in failed)
            kept += filter(self._within_filter, groups)
            if len(kept) >= wanted:
                break
            # Sample enough further problems to fill the batch, if the filter keeps the same share.
            count = min(wanted, math.ceil((wanted - len(kept)) * len(unaided) / max(1, len(kept))))
        return Experience(list(map(self.to_train_on, kept[:wanted])), unaided, helped, rescued)

    def to_train_on(self, group: Group) -> Group:
        """The group's rollouts that the grader decided and down-sampling keeps, with rewards."""
        decided = rewarded(group, self.settings)
        if keep := self.settings.keep_rollouts:
            decided = [decided[n] for n in most_varied([each.reward for each in decided], keep)]
        return replace(group, rollouts=decided)

    def _sampler(self, engine: Engine, step: int, age: int) -> Sampler:
        settings = self.settings
        sampling = Sampling(
            token_budget(settings, step),
            settings.temperature,
            seed=self.seed,
            logprobs=settings.importance_limit is not None,
        )
        grading = self.graders, self.custom_rewards
        return Sampler(engine, sampling, step - age, self.chat, *grading, settings, self.drawn)

    def _rewards(self, group: Group) -> list[float]:
        return [each.reward for each in rewarded(group, self.settings)]

    def _outcome(self, group: Group) -> Outcome:
        """Sum up a group for the curriculum, always by GRPO's advantages.

        NSR's would mislead it, since they are largest where every rollout is wrong.
        """
        sizes = [abs(advantage) for advantage in standardised(self._rewards(group))]
        return Outcome(group.right, group.wrong, fmean(sizes or [0.0]))

    def _within_filter(self, group: Group) -> bool:
        if not (band := self.filter):
            return True
        # Episodes that are all lost, or all won, may still differ in their rewards.
        by_rewards = group.problem.is_scored_by_rewards and not self.settings.filter
        if by_rewards or not self.settings.rewards_rightness(labelled=group.problem.labelled):
            return not is_flat(self._rewards(group))
        return group.pass_rate is not None and band.low <= group.pass_rate <= band.high
