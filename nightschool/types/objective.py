"""What an advantage function and a loss are written against, whether ours or the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from nightschool.types.problem import Problem
from nightschool.types.sampling import Tokens

if TYPE_CHECKING:
    from torch import Tensor

Origin = Literal["policy", "hint", "rewrite", "replay"]
"""Where a rollout came from: plain sampling, or one of the ways to help a group that failed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredRollout:
    """One response with its rewards."""

    problem: Problem
    text: str
    prompt: Tokens
    tokens: Tokens
    """Everything after the prompt: the policy's replies, and any tools' results between them."""
    loss_mask: tuple[bool, ...]
    """For each of `tokens`, whether the policy wrote it."""
    turns: tuple[int, ...]
    """For each of `tokens`, the number of its turn, from 0."""
    turn_rewards: tuple[float, ...]
    """What the environment paid for each turn. The grader's score is part of the last."""
    reward: float
    """The weighted sum of all the rewards in the settings."""
    right: bool
    origin: Origin = "policy"
    age: int = 0
    """How many steps ago the weights that drew it were current."""
    observations: tuple[str, ...] = ()
    """For each turn, what the policy had just read: the opening, or the last observation."""


class RolloutBatch(Protocol):
    """All that one RL step trains on. A method's first call runs the model over the whole step."""

    step: int
    """The number of this step, from 0."""
    steps: int
    groups: Sequence[Sequence[ScoredRollout]]
    """The rollouts of each problem. No group is empty, but their sizes may differ."""
    measured: Mapping[str, tuple[int, int]]
    """By a problem's id: how many of its samples were right before RL, and how many wrong."""
    state: dict[str, Any]
    """Kept from step to step and saved in checkpoints, so it may hold only what JSON can."""

    def logprobs(self, rollout: ScoredRollout) -> Sequence[float]:
        """Each token's log-probability under the present policy."""

    def entropies(self, rollout: ScoredRollout) -> Sequence[float]:
        """The present policy's entropy at each token, in nats."""

    def reference_logprobs(self, rollout: ScoredRollout) -> Sequence[float]:
        """Each token's log-probability under the model that RL started from."""

    def score(self, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[Sequence[float]]:
        """The present policy's log-probabilities of other tokens, each after its prompt."""

    def prompts(self, rollout: ScoredRollout) -> list[Tokens]:
        """For each turn, all the tokens that its reply was written after."""

    def encode(self, reply: str) -> Tokens:
        """The tokens of a reply that the policy could write after a prompt, with its stop token."""

    def answers(self, group: Sequence[ScoredRollout]) -> list[str | None]:
        """Each rollout's answer, or None. Answers that the grader finds equal have one spelling."""


Advantages = Sequence[Sequence[float | Sequence[float]]]
"""For each rollout of each group, one number for all its tokens or a number for each."""


class Advantage(Protocol):
    def __call__(self, batch: RolloutBatch, /) -> Advantages: ...


@dataclass(frozen=True, kw_only=True)
class LossInputs:
    """One micro-batch. Each tensor has a row for each rollout and a column for each token."""

    logprobs: "Tensor"
    """The policy's log-probabilities, through which the gradient flows."""
    old_logprobs: "Tensor"
    """The same before this step's first update, without gradient."""
    advantages: "Tensor"
    entropies: "Tensor"
    mask: "Tensor"
    """1 for a token that the policy wrote, and 0 for padding and tools' results."""
    tokens: int
    """How many tokens the policy wrote in the whole update, over all micro-batches and ranks."""
    rollouts: int
    """How many rollouts the whole update has."""


class Loss(Protocol):
    def __call__(self, inputs: LossInputs, /) -> "Tensor":
        """Each token's loss. The trainer sums those in `mask`, and divides by `inputs.tokens`."""
