"""One step's experience: select, sample, reward, advantage. Nothing here knows of the trainer."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from nightschool.config.rl import RlSettings
from nightschool.core.console import tally
from nightschool.grading.registry import grade_all
from nightschool.models.chat_template import ChatFormat, Target, Tokens
from nightschool.training.rl.algorithms import OBJECTIVES, most_varied, online_filter, standardised
from nightschool.training.rl.curriculum import CURRICULA, Outcome
from nightschool.training.rl.custom_rewards import CustomRewards
from nightschool.training.rl.groups import Group, Rollout
from nightschool.training.rl.hints import hints
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.rewards import reward_weights, rewarded
from nightschool.types.problem import Problem
from nightschool.types.sampling import Engine, Request, Sample, Sampling


@dataclass(frozen=True)
class TrainingSample:
    """A rollout as the loss sees it."""

    prompt: Tokens
    completion: Tokens
    advantage: float
    given: Tokens = ()

    @property
    def own(self) -> list[bool]:
        """Which of the completion's tokens take a loss. Those that a tool gave do not."""
        return Target(self.completion, self.given).own


@dataclass(frozen=True)
class Experience:
    rows: list[list[TrainingSample]]
    """What to train on, group by group."""
    unaided: list[Group]
    """Every group that was sampled without a hint, whether it is trained on or not."""
    hinted: list[Group]


def token_budget(settings: RlSettings, step: int) -> int:
    """Vision-R1's schedule: each budget in turn, for an equal share of the steps."""
    budgets = [*settings.length_schedule, settings.max_tokens]
    return budgets[step * len(budgets) // settings.steps]


class Collector:
    def __init__(self, pool: RlProblems, chat: ChatFormat, settings: RlSettings, seed: int) -> None:
        self.pool, self.chat, self.settings, self.seed = pool, chat, settings, seed
        self.selector = CURRICULA[settings.select](pool, settings, seed)
        self.objective = OBJECTIVES[settings.method]
        self.filter = online_filter(settings)
        self.weights = reward_weights(settings)
        self.added = CustomRewards(settings.rewards)
        self.drawn: Counter[str] = Counter()
        """Rollouts of each problem so far, so that the next ones get fresh random numbers."""

    def state(self) -> dict[str, Any]:
        return {"selector": self.selector.memory, "drawn": dict(self.drawn)}

    def restore(self, state: dict[str, Any]) -> None:
        self.selector.memory, self.drawn = state["selector"], Counter(state["drawn"])

    @property
    def longest_prompt(self) -> int:
        return max(
            len(self.chat.prompt(problem.question)) + max(map(len, self._hints(problem)), default=0)
            for problem in self.pool.problems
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
            places = self.selector.choose(count, step)
            groups = self._sample(engine, sampling, [(self.pool.problems[n], ()) for n in places])
            for place, group in zip(places, groups, strict=True):
                self.selector.observe(place, self._outcome(group))
            unaided += groups
            hinted += self._give_hints(engine, sampling, groups)
            kept += filter(self._passes, groups)
            if len(kept) >= wanted:
                break
            # As many more as should fill the batch, if the same share of them passes.
            count = min(wanted, math.ceil((wanted - len(kept)) * len(unaided) / max(1, len(kept))))
        rows = [self.rows(group) for group in kept[:wanted]]
        if not any(rows):  # These teach nothing, and let the trainer measure the entropy.
            first = unaided[0]
            some = [
                TrainingSample(first.prompt, r.tokens, 0.0, r.given)
                for r in first.rollouts
                if r.tokens
            ]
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
            TrainingSample(group.prompt, rollout.tokens, advantage, rollout.given)
            for (rollout, _), advantage in zip(decided, advantages, strict=True)
            if rollout.tokens and (rollout.ended or not self.objective.drops_truncated)
        ]

    def _outcome(self, group: Group) -> Outcome:
        """By GRPO's advantages whatever the method, since NSR's are largest where all is wrong."""
        rewards = [reward for _, reward in rewarded(group, self.weights)]
        sizes = [abs(advantage) for advantage in standardised(rewards, ())]
        return Outcome(group.right, group.wrong, fmean(sizes or [0.0]))

    def _passes(self, group: Group) -> bool:
        rate, band = group.pass_rate, self.filter
        return not band or (rate is not None and band.low <= rate <= band.high)

    def _give_hints(self, engine: Engine, sampling: Sampling, groups: list[Group]) -> list[Group]:
        """Replace each group that failed whole, with ever longer hints. Gives all that it drew."""
        waiting = {n: self._hints(g.problem) for n, g in enumerate(groups) if g.pass_rate == 0}
        drawn = []
        while waiting := {n: left for n, left in waiting.items() if left and not groups[n].right}:
            tries = [(groups[n].problem, left.pop(0)) for n, left in waiting.items()]
            for n, group in zip(waiting, self._sample(engine, sampling, tries), strict=True):
                groups[n] = group
                drawn.append(group)
        return drawn

    def _hints(self, problem: Problem) -> list[Tokens]:
        trace = self.settings.hints and self.pool.traces.get(problem.id)
        return hints(trace, problem.answer, self.settings.hints, self.chat) if trace else []

    def _sample(
        self, engine: Engine, sampling: Sampling, tries: Sequence[tuple[Problem, Tokens]]
    ) -> list[Group]:
        """A group for each problem, whose rollouts go on from its hint."""
        size = self.settings.rollouts
        requests = []
        for problem, hint in tries:
            prompt, first = self.chat.prompt(problem.question) + hint, self.drawn[problem.id]
            requests += [Request(prompt, first + number) for number in range(size)]
            self.drawn[problem.id] += size
        answered = dict(self.chat.with_tools(engine).generate(requests, sampling))
        tally["generated"] += len(answered)

        samples = [answered[request] for request in requests]
        asked = [each for each in tries for _ in range(size)]
        responses = [
            self.chat.response(hint + sample.tokens) if hint and not sample.calls else sample.text
            for (_, hint), sample in zip(asked, samples, strict=True)
        ]
        rollouts = self._graded([problem for problem, _ in asked], samples, responses)
        return [
            Group.of(problem, requests[n * size].prompt, rollouts[n * size : (n + 1) * size])
            for n, (problem, _) in enumerate(tries)
        ]

    def _graded(
        self, problems: Sequence[Problem], samples: Sequence[Sample], responses: Sequence[str]
    ) -> list[Rollout]:
        # One that was cut off is wrong whatever it says, so no judge's time is spent on it.
        pairs = zip(samples, responses, strict=True)
        ended = [response if sample.finish == "stop" else "" for sample, response in pairs]
        rollouts = map(Rollout.graded, samples, grade_all(problems, ended))
        earned = self.added(problems, responses)
        return [replace(each, added=added) for each, added in zip(rollouts, earned, strict=True)]
