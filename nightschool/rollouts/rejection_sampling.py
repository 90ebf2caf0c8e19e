"""Choosing the chain of thought that a problem is taught with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from nightschool.grading.registry import as_response, grade_all
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.types.problem import Problem
from nightschool.types.reasoning import RESULT_CLOSE
from nightschool.types.sampling import Sample
from nightschool.types.verdict import Verdict


@dataclass(frozen=True)
class Trace:
    response: str
    origin: Literal["solution", "teacher"]


def worked_solutions(
    problems: Sequence[Problem], toolbox: Toolbox | None = None
) -> dict[Problem, Trace | None]:
    """Each problem's own solution in the form that its grader asks for, if it is right."""
    written = {p: as_response(p, text) for p in problems if (text := (p.solution or "").strip())}
    if toolbox:
        worked = {problem: toolbox.worked(text) for problem, text in written.items()}
        most = toolbox.settings.calls
        written = {p: text for p, text in worked.items() if text.count(RESULT_CLOSE) <= most}
    verdicts = zip(written, grade_all(list(written), written.values()), strict=True)
    right = {p: Trace(written[p], "solution") for p, verdict in verdicts if verdict.correct}
    return {problem: right.get(problem) for problem in problems}


def teacher_trace(sample: Sample, verdict: Verdict, min_tokens: int) -> Trace | None:
    """A right answer counts if it ended by itself, and is too long to be a bare guess."""
    if verdict.correct and sample.finish == "stop" and sample.length >= min_tokens:
        return Trace(sample.text.strip(), "teacher")
    return None


def shortest(candidates: Iterable[Trace | None]) -> Trace | None:
    return min(filter(None, candidates), key=lambda trace: len(trace.response), default=None)
