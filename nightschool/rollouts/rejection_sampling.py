"""Choosing each problem's reasoning trace for SFT: a worked solution, or a right sample."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from nightschool.grading.graders import Graders
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.types.problem import Problem
from nightschool.types.reasoning import RESULT_CLOSE
from nightschool.types.trajectory import Trajectory


@dataclass(frozen=True)
class Trace:
    response: str
    origin: Literal["solution", "teacher"]


def worked_solutions(
    problems: Sequence[Problem], graders: Graders, toolbox: Toolbox | None = None
) -> dict[Problem, Trace | None]:
    """Each problem's own solution in the form that its grader asks for, if it is right."""
    written = {
        p: graders.as_response(p, text) for p in problems if (text := (p.solution or "").strip())
    }
    if toolbox:
        worked = {problem: toolbox.worked(text) for problem, text in written.items()}
        most = toolbox.settings.calls
        written = {p: text for p, text in worked.items() if text.count(RESULT_CLOSE) <= most}
    verdicts = zip(written, graders.grade_all(list(written), written.values()), strict=True)
    right = {p: Trace(written[p], "solution") for p, verdict in verdicts if verdict.correct}
    return {problem: right.get(problem) for problem in problems}


def teacher_trace(trajectory: Trajectory, min_tokens: int) -> Trace | None:
    """The response as a trace, if it is right, ended by itself and is too long to be a guess."""
    if (
        trajectory.verdict.correct
        and trajectory.finish == "stop"
        and trajectory.length >= min_tokens
    ):
        return Trace(trajectory.text.strip(), "teacher")
    return None


def shortest(candidates: Iterable[Trace | None]) -> Trace | None:
    return min(filter(None, candidates), key=lambda trace: len(trace.response), default=None)
