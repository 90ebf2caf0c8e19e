"""The rl stage: which problems, which rollouts, which reward and which objective."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from nightschool.config.base import PluginName, Section
from nightschool.config.general import ModelName, Route
from nightschool.config.sampling import Share
from nightschool.config.training import Training

Group = Annotated[int, Field(ge=2)]
Part = Annotated[float, Field(gt=0, lt=1)]


class Filter(Section):
    low: Share = 0.2
    high: Share = 0.8
    rounds: PositiveInt = 4


class AddedReward(Section):
    function: PluginName | None = None
    model: ModelName | None = None
    """A sequence classifier with one output."""
    weight: float = 1.0

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.function is None) == (self.model is None):
            raise ValueError("give either a function or a model")
        return self


class RlSettings(Training):
    learning_rate: PositiveFloat = 2e-6
    steps: PositiveInt = 100
    problems_per_step: PositiveInt = 16

    routes: Annotated[list[Route], Field(min_length=1)] = ["learnable"]
    select: Literal["uniform", "history", "posterior", "bandit", "easy_to_hard"] = "uniform"
    filter: Filter | None = None

    rollouts: Group = 8
    temperature: PositiveFloat = 1.0
    max_tokens: PositiveInt = 512
    length_schedule: list[PositiveInt] = []
    keep_rollouts: Group | None = None
    hints: list[Part] = []

    accuracy_reward: NonNegativeFloat = 1.0
    format_reward: NonNegativeFloat = 0.1
    length_reward: NonNegativeFloat = 0.0
    economy_reward: NonNegativeFloat = 0.0
    majority_reward: NonNegativeFloat = 0.0
    cluster_reward: NonNegativeFloat = 0.0
    rewards: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], AddedReward] = {}

    method: Literal["grpo", "dr_grpo", "dapo", "gspo", "nsr"] = "dapo"
    updates: PositiveInt = 4
    top_entropy: Annotated[float, Field(gt=0, le=1)] = 1.0
    kl: NonNegativeFloat = 0.0

    dev_every: NonNegativeInt = 20
    dev_problems: PositiveInt = 256

    @property
    def learns_without_answers(self) -> bool:
        return bool(self.majority_reward or self.cluster_reward)

    @property
    def updates_per_step(self) -> int:
        """Each update takes whole groups."""
        return min(self.updates, self.problems_per_step)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if fault := next(self._faults(), None):
            raise ValueError(fault)
        return self

    def _faults(self) -> Iterator[str]:
        if self.keep_rollouts and self.keep_rollouts >= self.rollouts:
            yield "keep_rollouts must be less than rollouts, or it would drop none"
        if self.hints != sorted(set(self.hints)):
            yield "hints must grow, since each is tried when the one before has failed"
        budgets = [*self.length_schedule, self.max_tokens]
        if budgets != sorted(set(budgets)):
            yield "length_schedule must grow, and stay below max_tokens, which is its last budget"
        if len(budgets) > self.steps:
            yield "length_schedule has more budgets than there are steps to use them in"
        if not (self.accuracy_reward or self.learns_without_answers):
            yield "accuracy_reward, majority_reward and cluster_reward are 0, so no answer counts"
        for name in self.rewards:
            if f"{name}_reward" in type(self).model_fields:
                yield f"{name} is the name of a built-in reward. Give yours another"
        if self.hints and not self.accuracy_reward:
            yield "hints lead to a known answer, which earns nothing while accuracy_reward is 0"

        if self.filter:
            rates = [right / self.rollouts for right in range(1, self.rollouts)]
            if not any(self.filter.low <= rate <= self.filter.high for rate in rates):
                yield (
                    f"no mixed group of {self.rollouts} rollouts has a pass rate from "
                    f"{self.filter.low} to {self.filter.high}. Widen filter, or raise rollouts"
                )
        if self.method == "gspo" and self.updates_per_step == 1:
            yield "with one update a step every importance ratio is 1, and gspo is only grpo"
        if self.method == "nsr":
            if self.filter:
                yield "nsr learns from the flat groups that filter would drop. Remove one of them"
            for name in ("length_reward", "economy_reward", "cluster_reward"):
                if getattr(self, name):
                    yield f"nsr sees only right and wrong, so {name} must be 0"
            if any(reward.weight for reward in self.rewards.values()):
                yield "nsr sees only right and wrong, so each of rewards must have the weight 0"
