"""Choosing each problem's reasoning trace for SFT: a worked solution, or a right sample."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from nightschool.core.batches import batches
from nightschool.data.tables import episode_row, trace_row
from nightschool.grading.graders import Graders
from nightschool.rollouts.environments.expert import expert_episodes
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.types.problem import Problem
from nightschool.types.reasoning import RESULT_CLOSE
from nightschool.types.trajectory import Trajectory

SOLUTIONS_AT_ONCE = 1024


@dataclass(frozen=True)
class Trace:
    response: str
    origin: Literal["solution", "teacher"]
    episode: str | None = None
    """An environment's episode, as the JSON of its `EpisodeLog`."""

    def row(self, problem: Problem) -> dict[str, Any]:
        """Its row in the table of traces."""
        if self.episode:
            return episode_row(problem, self.episode, self.origin)
        return trace_row(problem, self.response, self.origin)


def demonstrations(problems: Iterable[Problem]) -> Iterator[dict[str, Any]]:
    """The rows of the table of traces for the problems that have a reply and nothing to check."""
    return (
        trace_row(each, each.answer, "teacher" if each.model_labelled else "solution")
        for each in problems
        if each.is_demonstration
    )


def own_response(problem: Problem, graders: Graders) -> str | None:
    """The worked solution in the form asked for, or else the answer where it is its own target."""
    if problem.is_episode:
        return None
    if solution := (problem.solution or "").strip():
        return graders.as_response(problem, solution)
    return graders[problem.grader].bare_response(problem)


def worked_solutions(
    problems: Sequence[Problem], graders: Graders, toolbox: Toolbox | None = None
) -> dict[Problem, Trace | None]:
    """Each problem's own solution in the form that its grader asks for, if it is right.

    For an environment, that is its expert's episode.
    """
    written = {problem: text for problem in problems if (text := own_response(problem, graders))}
    if toolbox:
        worked = {problem: toolbox.worked(text) for problem, text in written.items()}
        most = toolbox.settings.calls
        written = {p: text for p, text in worked.items() if text.count(RESULT_CLOSE) <= most}
    verdicts = zip(written, graders.grade_all(list(written), written.values()), strict=True)
    right = {
        p: Trace(written[p], "teacher" if p.model_labelled else "solution")
        for p, verdict in verdicts
        if verdict.correct
    }
    played = expert_episodes([each for each in problems if each.is_episode], graders)
    by_expert = {
        each.problem.id: replace(trace, origin="solution")
        for each in graded([played], graders, lenient=False)[0]
        if (trace := teacher_trace(each, min_tokens=0))
    }
    return {
        problem: by_expert.get(problem.id) if problem.is_episode else right.get(problem)
        for problem in problems
    }


def each_worked_solution(
    problems: Iterable[Problem], graders: Graders, toolbox: Toolbox | None
) -> Iterator[Trace | None]:
    """The `worked_solutions` of any number of problems, in order."""
    for batch in batches(problems, lambda _: 1 / SOLUTIONS_AT_ONCE):
        yield from map(worked_solutions(batch, graders, toolbox).get, batch)


def teacher_trace(trajectory: Trajectory, min_tokens: int) -> Trace | None:
    """The response as a trace, if it is right, ended by itself and is too long to be a guess."""
    is_a_guess = trajectory.length < min_tokens and not trajectory.problem.is_scored_by_rewards
    if not trajectory.verdict.correct or trajectory.finish != "stop" or is_a_guess:
        return None
    log = trajectory.log
    return Trace(trajectory.shown.strip(), "teacher", log.as_json() if log else None)


def best_of(group: Sequence[Trajectory], min_tokens: int) -> dict[str, Any]:
    """The shortest trace's `response` or None, and how many samples could not be graded."""
    trace = shortest(teacher_trace(each, min_tokens) for each in group)
    written = [each for each in group if each.finish != "refused"]
    return {
        "response": trace.response if trace else None,
        **({"episode": trace.episode} if trace and trace.episode else {}),
        "samples_refused": len(group) - len(written),
        "grader_failures": sum(each.verdict.failed for each in written),
    }


def shortest(candidates: Iterable[Trace | None]) -> Trace | None:
    return min(filter(None, candidates), key=lambda trace: len(trace.response), default=None)
