"""The simplest environment: a single question."""

from nightschool.types.env import Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem


class SingleTurnEnv:
    """Asks the problem and ends at the first reply. Its reward comes from the grader afterwards."""

    def reset(self, problem: Problem) -> list[Message]:
        return list(problem.messages)

    def step(self, reply: str) -> Step:
        return Step(done=True)
