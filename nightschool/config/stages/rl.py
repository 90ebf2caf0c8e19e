"""The settings of the rl stage: its problems, rollouts, rewards and objective."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from nightschool.config.base import PluginName, Section, is_plugin
from nightschool.config.general import ModelName, Route
from nightschool.config.stages.rl_faults import faults
from nightschool.config.stages.rl_objective import (
    METHODS,
    AdvantageName,
    LossName,
    MethodName,
    ProcessReward,
    SftTerm,
    TurnCredit,
)
from nightschool.config.stages.rl_rescue import Replay, Retry
from nightschool.config.stages.sampling import Share
from nightschool.config.stages.training import Schedule, Training
from nightschool.config.stages.trl_arguments import Loss

Group = Annotated[int, Field(ge=2)]
Part = Annotated[float, Field(gt=0, lt=1)]


class Filter(Section):
    low: Share = 0.2
    """The lowest pass rate at which a group of rollouts is kept for training."""
    high: Share = 0.8
    """The highest pass rate at which a group of rollouts is kept for training."""
    rounds: PositiveInt = 4
    """The most rounds of sampling in one step, to fill it with groups that pass the filter."""


class AddedReward(Section):
    function: PluginName | None = None
    """The reward function, as `path/to/file.py:function`. Give one of this, `model` and `scorer`.
    See docs/plugins.md#a-reward."""
    model: ModelName | None = None
    """The reward model, as a hub name or a folder: a sequence classifier with one output. See
    docs/judge.md#a-reward-model."""
    scorer: bool = False
    """Whether the reward is the scorer stage's probability that the response is right."""
    weight: float = 1.0
    """The weight of this reward in the sum. A negative weight makes it a penalty, and with 0 it is
    only logged."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if bool(self.function) + bool(self.model) + self.scorer != 1:
            raise ValueError("give either a function or a model, or set scorer to true")
        return self


class Asynchronous(Section):
    staleness: PositiveInt = 1
    """How many steps are sampled and graded at once, ahead of the trainer. A step's rollouts come
    from weights that are at most this many steps old."""
    workers: PositiveInt = 1
    """The workers that divide one step's problems among them. There are `staleness` times as many
    in all, each with its own copy of the model."""


class RlSettings(Training):
    learning_rate: PositiveFloat = 2e-6
    """The learning rate of the first step."""
    schedule: Schedule = "constant"
    """How the learning rate changes during RL. `linear` and `cosine` decay to 0 at the end."""
    steps: PositiveInt = 100
    """The number of RL steps. Each samples new rollouts and then trains on them."""
    problems_per_step: PositiveInt = 16
    """The problems that one step trains on, each with its own group of rollouts."""

    routes: Annotated[list[Route], Field(min_length=1)] = ["learnable"]
    """The training problems to use, by the route that the select stage gave them, or the difficulty
    stage if select is off."""
    select: Literal["uniform", "history", "posterior", "uncertain", "bandit", "easy_to_hard"] = (
        "uniform"
    )
    """The curriculum that chooses each step's problems. See docs/rl.md#which-problems."""
    filter: Filter | None = None
    """Balanced online filtering, which trains only on groups whose pass rate lies in a range. It
    goes by correctness, and not by reward. With `null`, `dapo` drops the groups that are all right
    or all wrong, and other methods drop none."""

    rollouts: PositiveInt = 8
    """The responses sampled for each problem in a step, which form its group. An advantage that
    compares a group's rollouts needs at least 2."""
    temperature: PositiveFloat = 1.0
    """The temperature at which rollouts are sampled. Neither top-p nor top-k is used, since they
    would bias the gradient."""
    max_tokens: PositiveInt = 512
    """The most tokens in a rollout, and in an answer on dev. A response that is cut off counts as
    wrong."""
    length_schedule: list[PositiveInt] = []
    """Smaller token limits to use before `max_tokens`, in rising order (Vision-R1). With `[128,
    256]`, those two and `max_tokens` each get a third of the steps."""
    keep_rollouts: Group | None = None
    """How many rollouts of each group to train on, chosen so that their rewards vary most (PODS).
    Advantages are computed among them. With `null`, all are used."""
    hints: list[Part] = []
    """Shares of a problem's trace to give as hints, in rising order (GHPO). A group with no right
    rollout is sampled again from each hint in turn, until a rollout is right."""
    retry: Retry | None = None
    """Another try for a group with no right rollout, with a hint in the prompt or after a critique.
    See docs/rl.md#groups-that-fail."""
    replay: Replay | None = None
    """Keeps each problem's latest right rollout, to join a later group that has none. See
    docs/rl.md#groups-that-fail."""
    asynchronous: Asynchronous | None = None
    """Samples and grades in other processes, while the trainer trains. With `null`, they take
    turns. See docs/asynchronous-rl.md."""

    accuracy_reward: NonNegativeFloat = 1.0
    """The weight of the strict grader's score, which runs from 0 to 1, on problems that have an
    answer."""
    format_reward: NonNegativeFloat = 0.1
    """The weight of a reward of 1 for an answer in the form that the grader asks for, right or
    wrong."""
    length_reward: NonNegativeFloat = 0.0
    """The weight of a reward that runs from 0.5 for a group's shortest rollout to -0.5 for its
    longest, and is never above 0 for a wrong one (Kimi k1.5)."""
    length_groups: Literal["all", "right"] = "all"
    """The groups in which `length_reward` is paid. `right` is only those in which every rollout is
    right (ConciseR), so that brevity never competes with solving."""
    economy_reward: NonNegativeFloat = 0.0
    """The weight of a reward for few tool calls (after OTC). A right rollout earns (1 + the fewest
    calls of its group's right rollouts) / (1 + its own calls), and a wrong one earns 0. It needs
    `prompt.tools`."""
    majority_reward: NonNegativeFloat = 0.0
    """The weight of a reward of 1 for giving the group's most common answer, on unlabelled problems
    (TTRL). If two answers tie for first, no rollout earns it."""
    cluster_reward: NonNegativeFloat = 0.0
    """The weight of a reward that is the share of the group that gave an equivalent answer, on
    unlabelled problems (EMPO)."""
    rewards: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], AddedReward] = {}
    """Your own rewards, each under the name by which it is logged."""
    process: ProcessReward | None = None
    """Credit for single steps from the run's process scorer, beside the rewards for the whole
    response. See docs/scorer.md#rewards-in-rl."""

    method: MethodName = "dapo"
    """The RL algorithm: a named pair of an advantage and a loss. See docs/objectives.md."""
    advantage: AdvantageName | None = None
    """The advantage, in place of the method's: `grpo`, `dr_grpo`, `nsr`, `rloo`, `spo`,
    `seed_grpo`, `nft`, `tba`, `discounted`, `gigpo`, `stratified`, or a function of yours as
    `path/to/file.py:function`."""
    turn_credit: TurnCredit = TurnCredit()
    """The settings of the advantages that give credit to an episode's turns. See
    docs/objectives.md#credit-for-turns."""
    loss: LossName | None = None
    """The loss, in place of the method's: `grpo`, `dr_grpo`, `dapo`, `gspo`, `cispo`, `nft`, `tba`,
    or a function of yours as `path/to/file.py:function`."""
    entropy_bonus: NonNegativeFloat = 0.0
    """The weight of a bonus for the policy's mean entropy a token."""
    sft_term: SftTerm | None = None
    """Mixes an SFT loss on the traces into RL's loss (AMFT)."""
    importance_cap: Annotated[float, Field(ge=1)] | None = None
    """Truncated importance sampling: each token's loss is multiplied by the policy's probability
    over its sampler's, up to this. With `null` it is off, or 3 under `replay` or `asynchronous`."""
    updates: PositiveInt = 4
    """The optimiser steps in one RL step, which divide its groups among them, so that at most
    `problems_per_step` are made. Clipping acts from the second on. With 1, training is strictly
    on-policy."""
    top_entropy: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of each micro-batch's tokens that get a gradient, taking those with the highest
    entropy."""
    kl: NonNegativeFloat = 0.0
    """The weight of a KL penalty towards the model that RL started from. Without `lora`, any weight
    above 0 keeps a second copy of that model in memory."""

    dev_every: NonNegativeInt = 20
    """The steps between greedy evaluations on dev, which also run before the first step and after
    the last. The best weights are kept, or the latest among equals. With 0, nothing is evaluated
    and the last weights are kept."""
    dev_problems: PositiveInt = 256
    """The most dev problems in one evaluation, chosen by hash."""

    @property
    def loss_kind(self) -> Loss:
        return "grpo"

    @property
    def votes(self) -> bool:
        """Whether rollouts are rewarded for agreeing with the rest of their group."""
        return bool(self.majority_reward or self.cluster_reward)

    @property
    def learns_without_answers(self) -> bool:
        return self.votes or any(reward.weight for reward in self.rewards.values())

    def rewards_rightness(self, *, labelled: bool) -> bool:
        """Whether a right rollout earns more for that, on a problem with or without an answer."""
        return bool(self.accuracy_reward) if labelled else self.votes

    def trains_on(self, *, labelled: bool) -> bool:
        """Whether RL uses the problems that have an answer, or those that have none."""
        return (
            bool(self.accuracy_reward or not self.votes)
            if labelled
            else self.learns_without_answers
        )

    @property
    def advantage_name(self) -> str:
        return self.advantage or METHODS[self.method].advantage

    @property
    def loss_name(self) -> str:
        return self.loss or METHODS[self.method].loss

    @property
    def plugins(self) -> list[str]:
        """The names of the user's functions that the stage calls."""
        rewards = (reward.function or "" for reward in self.rewards.values())
        return list(filter(is_plugin, (*rewards, self.advantage_name, self.loss_name)))

    @property
    def uses_scorer(self) -> bool:
        return bool(self.process) or any(reward.scorer for reward in self.rewards.values())

    @property
    def keeps_reference(self) -> bool:
        """Whether the model that RL started from must stay at hand."""
        return bool(self.kl) or self.advantage_name == "tba"

    @property
    def importance_limit(self) -> float | None:
        """`importance_cap`, or its default where rollouts are stale. TBA needs no correction."""
        stale = (self.replay or self.asynchronous) and self.loss_name != "tba"
        return self.importance_cap or (3.0 if stale else None)

    @property
    def online_filter(self) -> Filter | None:
        """`filter`, or DAPO's own, which keeps the groups with a right and a wrong rollout.

        Another advantage may learn from the others, and so may a length reward for all-right ones.
        """
        if self.filter or self.method != "dapo" or self.advantage_name != "grpo":
            return self.filter
        most = self.rollouts if self.length_groups == "right" else self.rollouts - 1
        return Filter(low=1 / self.rollouts, high=most / self.rollouts)

    @property
    def updates_per_step(self) -> int:
        """The optimiser steps in an RL step. No group is split between two, which limits them."""
        return min(self.updates, self.problems_per_step)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if fault := next(faults(self), None):
            raise ValueError(fault)
        return self
