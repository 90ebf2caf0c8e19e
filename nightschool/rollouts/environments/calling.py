"""What the `python` and `sql` environments share: calls in tags, and then a final answer."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from nightschool.config.environments import EpisodeSettings
from nightschool.grading.graders import Graders
from nightschool.rollouts.tools.transcript import turns_of
from nightschool.types.env import Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN


class CallingEnv(ABC):
    """Runs each call in a reply. The first reply without one is the answer, for the grader."""

    tag: ClassVar[str]
    instruction: ClassVar[str]

    def __init__(self, settings: EpisodeSettings, graders: Graders) -> None:
        self.settings, self.graders = settings, graders
        self._call = re.compile(f"<{self.tag}>(.*?)</{self.tag}>", re.DOTALL)

    @abstractmethod
    def run(self, code: str) -> str:
        """The call's output, or its error."""

    def reset(self, problem: Problem) -> list[Message]:
        self.problem = problem
        self._unsaid: str | None = None
        return list(replace(problem, question=f"{problem.question}\n\n{self.instruction}").messages)

    def step(self, reply: str) -> Step:
        calls = self._call.findall(reply)
        return Step([Message("user", self.run(code)) for code in calls], done=not calls)

    def expert(self) -> str:
        """The worked solution up to the end of its next call, without any results in it."""
        if self._unsaid is None:
            self._unsaid = "\n".join(turn.said for turn in turns_of(self.problem.solution or ""))
            if self._call.search(self._unsaid):  # A call within reasoning would not be run.
                self._unsaid = self._unsaid.replace(THINK_OPEN, "").replace(THINK_CLOSE, "")
        if not (call := self._call.search(self._unsaid)):
            return self.graders.as_response(self.problem, self._unsaid.strip()).strip()
        reply, self._unsaid = self._unsaid[: call.end()], self._unsaid[call.end() :]
        return reply.strip()
