"""The choice of environment for an episode, and the simplest one: a single question."""

from nightschool.rollouts.tools.env import ToolEnv, ToolUse
from nightschool.types.env import Env, Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem


class SingleTurnEnv:
    """Asks the problem and ends at the first reply. Its reward comes from the grader afterwards."""

    def reset(self, problem: Problem) -> list[Message]:
        return list(problem.messages)

    def step(self, reply: str) -> Step:
        return Step(done=True)


def default_env(tools: ToolUse | None) -> Env:
    return ToolEnv(tools) if tools else SingleTurnEnv()
