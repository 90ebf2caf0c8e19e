"""`Workspace`, its errors, and the types that a user's function is written against.

Every other name is private.
"""

from typing import TYPE_CHECKING

from nightschool.core.errors import (
    BusyError,
    InputError,
    NightschoolError,
    TransientError,
    UnreachableError,
)
from nightschool.types.env import Env, Step
from nightschool.types.message import Message
from nightschool.types.objective import LossInputs, RolloutBatch, ScoredRollout
from nightschool.types.problem import Problem
from nightschool.types.verdict import Grader, Reward, Verdict

__all__ = [
    "BusyError",
    "Env",
    "Grader",
    "InputError",
    "LossInputs",
    "Message",
    "NightschoolError",
    "Problem",
    "Reward",
    "RolloutBatch",
    "ScoredRollout",
    "Step",
    "TransientError",
    "UnreachableError",
    "Verdict",
    "Workspace",
]

if TYPE_CHECKING:
    from nightschool.flows.api.workspace import Workspace
else:

    def __getattr__(name: str) -> object:
        """Import `Workspace` on first use, since every stage and grader imports this package."""
        if name != "Workspace":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from nightschool.flows.api.workspace import Workspace

        return Workspace

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
