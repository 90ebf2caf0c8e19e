"""The environment in which a policy may call tools before it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from nightschool.rollouts.tools.calls import CallFormat, calls_in, rewritten
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import TextTurn, transcript
from nightschool.types.env import Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Turn


@dataclass(frozen=True)
class ToolUse:
    """A toolbox, and the syntax in which one model uses it."""

    toolbox: Toolbox
    call_format: CallFormat
    result_marks: Sequence[str]
    """The tags around a tool's result. A reply that holds one has forged a result."""

    def transcript(self, turns: Sequence[Turn]) -> str:
        """An episode as one text, with its calls in tags whatever the model's own syntax."""
        return transcript(
            TextTurn(
                rewritten(turn.sample.text, self.call_format, self.toolbox.tags.write),
                [message.content for message in turn.observation],
            )
            for turn in turns
        )


class ToolEnv:
    """Answers each reply's tool calls. The first reply without a call is the final answer."""

    def __init__(self, tools: ToolUse) -> None:
        self._tools = tools

    def reset(self, problem: Problem) -> list[Message]:
        self._calls_left = self._tools.toolbox.settings.calls
        return list(problem.messages)

    def step(self, reply: str) -> Step:
        calls = [call for call, *_ in calls_in(reply, self._tools.call_format)]
        forged = any(mark in reply for mark in self._tools.result_marks)
        if forged or len(calls) > self._calls_left:
            return Step(done=True, truncated=True)
        if not calls:
            return Step(done=True)
        self._calls_left -= len(calls)
        return Step([Message("tool", output) for output in self._tools.toolbox.run(calls)])
