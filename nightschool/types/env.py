"""The interface of an environment: what a policy talks to during an episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nightschool.types.message import Message
from nightschool.types.problem import Problem

ENVIRONMENT_FAILED = "the environment failed"
"""How the verdict's reason starts, for an episode whose environment raised or hung."""


@dataclass(frozen=True)
class Step:
    """An environment's response to one reply of the policy."""

    messages: Sequence[Message] = ()
    """What the policy reads next. It is ignored once the episode is over."""
    reward: float = 0.0
    done: bool = False
    truncated: bool = False
    """The environment ended the episode at a limit, so it counts as cut off."""


class Env(Protocol):
    """One is made for each episode, and different episodes run on different threads.

    It may also have `expert` and `close`, which docs/environments.md describes.
    """

    def reset(self, problem: Problem) -> list[Message]:
        """Start an episode, and return its opening messages."""

    def step(self, reply: str) -> Step:
        """Respond to a reply. A reply that was cut off ends the episode without a step."""
