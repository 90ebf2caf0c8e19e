"""Episodes without a model: those of an environment's scripted expert, and a trial of its reset."""

import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic
from typing import Any

from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.grading.graders import Graders
from nightschool.rollouts.environments.choose import Environments, episode_settings
from nightschool.rollouts.environments.hosts import EnvironmentFault, ThreadHost
from nightschool.rollouts.episode_state import Episode, EpisodeState
from nightschool.rollouts.episodes import Failures
from nightschool.rollouts.renderers import ServedRenderer
from nightschool.types.problem import ENVIRONMENT, Problem
from nightschool.types.sampling import Sample
from nightschool.types.trajectory import Trajectory


def expert_episodes(problems: Sequence[Problem], graders: Graders) -> list[Trajectory]:
    """The ungraded episodes of those problems whose environment has an expert."""
    environments, failures = Environments(graders), Failures()

    def play(problem: Problem) -> Trajectory:
        host = environments.open(problem)
        state = EpisodeState(Episode(problem), host, ServedRenderer("", None), sys.maxsize)
        while not state.done:
            if state.pending:
                _wait_for(state.pending, host)
                state.advance()
                continue
            try:
                reply = _result(host.expert(summary=state.wants_summary), host)
            except EnvironmentFault as fault:
                state.fail(fault)
            else:
                state.reply(Sample((), reply or "", "length" if reply is None else "stop"))
        return state.take_trajectory()

    if not (scripted := [*filter(environments.has_expert, problems)]):
        return []
    with ThreadPoolExecutor(min(episode_settings(each).at_once for each in scripted)) as threads:
        played = list(threads.map(play, scripted))
    for trajectory in played:
        failures.count(trajectory)
    failures.report()
    return played


def try_reset(problems: Sequence[Problem], graders: Graders) -> None:
    """Refuse an environment that can start none of these few tasks of one source."""
    environments, faults = Environments(graders), []
    for problem in problems:
        host = environments.open(problem)
        try:
            _result(host.reset(problem), host)
            return
        except EnvironmentFault as fault:
            faults.append(f"on the task {excerpt(problem.question)}, {fault}")
        finally:
            _wait_for(host.close(), host)
    first = problems[0]
    raise InputError(
        f"The environment {first.extra[ENVIRONMENT]['name']} of {first.source} does not start: "
        f"{faults[0]}. Correct it, or the source's episodes.options."
    )


def _wait_for(call: Future[Any], host: ThreadHost) -> None:
    wait([call], max(0.0, host.deadline - monotonic()))


def _result(call: Future[Any], host: ThreadHost) -> Any:
    _wait_for(call, host)
    if not call.done():
        raise host.give_up()
    return call.result()
