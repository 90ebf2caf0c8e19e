"""The one loop that runs episodes, in batches over any engine, and the grading of their results."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache
from time import monotonic
from typing import Any, Generic

from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.host import MOST_AT_ONCE
from nightschool.core.text import excerpt
from nightschool.grading.graders import Graders
from nightschool.rollouts.environments.choose import Environments, episode_settings
from nightschool.rollouts.environments.hosts import (
    CLOSING_SECONDS,
    EnvironmentFault,
    SharedHost,
    ThreadHost,
)
from nightschool.rollouts.environments.single_turn import SingleTurnEnv
from nightschool.rollouts.episode_state import Episode, EpisodeState
from nightschool.rollouts.renderers import Renderer
from nightschool.rollouts.tools.env import ToolEnv
from nightschool.types.env import ENVIRONMENT_FAILED, Env
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.sampling import AnyRequest, EngineFor, PrefixScope, Sampling
from nightschool.types.trajectory import UNGRADED, Trajectory
from nightschool.types.verdict import Verdict

__all__ = ["Episode", "finishing_episodes", "graded", "run_episodes", "to_grade", "verdicts_on"]

PATIENCE_SECONDS = 0.5
"""How long episodes that are ready wait for slower environments, in order to share their batch."""

FEWEST_TASKS_TO_STOP = 8
"""If every episode of this many tasks fails, the environment is broken and the run stops."""

_REFUSED = Verdict(0.0, None, "the endpoint refused the request", failed=True)


def run_episodes(
    engine: EngineFor[AnyRequest],
    renderer: Renderer[AnyRequest],
    episodes: Sequence[Episode],
    sampling: Sampling,
    graders: Graders | None = None,
    *,
    new_env: Callable[[], Env] | None = None,
    on_finish: Callable[[], None] = lambda: None,
) -> list[Trajectory]:
    """Run each episode to its end, and return their trajectories in the same order."""
    trajectories = {}
    finishing = finishing_episodes(engine, renderer, episodes, sampling, graders, new_env=new_env)
    for place, trajectory in finishing:
        trajectories[place] = trajectory
        on_finish()
    return [trajectories[place] for place in range(len(episodes))]


def finishing_episodes(
    engine: EngineFor[AnyRequest],
    renderer: Renderer[AnyRequest],
    episodes: Sequence[Episode],
    sampling: Sampling,
    graders: Graders | None = None,
    *,
    new_env: Callable[[], Env] | None = None,
) -> Generator[tuple[int, Trajectory]]:
    """Yield each episode's place and trajectory as it ends, and keep none of them.

    Each round samples one reply for every episode that is ready, as one batch. Environments take
    their steps on threads, so a slow one holds up neither the engine nor the others. Those that
    problems name are opened with `graders`.

    `sampling.max_tokens` limits the policy's own tokens in all of an episode's turns together.
    Every reply is drawn with the whole limit and then cut to what is left, so that it is the same
    sample, in the cache too, whatever else is in its batch.
    """
    if renderer.tools or any(each.problem.is_episode for each in episodes):
        sampling = replace(sampling, scope=PrefixScope())
    loop, failures = _Loop(engine, renderer, episodes, sampling, graders, new_env), Failures()
    try:
        for place, trajectory in loop.run():
            failures.count(trajectory)
            yield place, trajectory
    finally:
        loop.close()
    failures.report()


def graded(
    groups: Sequence[Sequence[Trajectory]], graders: Graders, *, lenient: bool
) -> list[list[Trajectory]]:
    """The groups of trajectories with their verdicts. They are graded as one batch."""
    answers = [(each.problem, to_grade(each)) for group in groups for each in group]
    verdicts = verdicts_on(answers, graders, lenient=lenient)
    return [[each.with_verdict(next(verdicts)) for each in group] for group in groups]


def to_grade(trajectory: Trajectory, text: str | None = None) -> str | Verdict:
    """The text for the grader, by default the response, or the verdict where it has nothing to say.

    A trajectory that an endpoint refused is neither right nor wrong.
    """
    if trajectory.finish == "refused":
        return _REFUSED
    if trajectory.problem.is_episode and trajectory.verdict != UNGRADED:
        return trajectory.verdict
    return trajectory.text if text is None else text


def verdicts_on(
    answers: Sequence[tuple[Problem, str | Verdict]], graders: Graders, *, lenient: bool
) -> Iterator[Verdict]:
    """The verdict on what `to_grade` gave for each problem, in order."""
    problems = [problem for problem, text in answers if isinstance(text, str)]
    texts = [text for _, text in answers if isinstance(text, str)]
    verdicts = graders.grade_all(problems, texts, lenient=lenient)
    return (next(verdicts) if isinstance(each, str) else each for _, each in answers)


class Failures:
    """Counts the episodes whose environment failed, to warn of some and to stop at all."""

    def __init__(self) -> None:
        self._episodes: Counter[str] = Counter()
        self._failed: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)

    def count(self, trajectory: Trajectory) -> None:
        problem, reason = trajectory.problem, trajectory.verdict.reason
        self._episodes[problem.source] += 1
        if reason.startswith(ENVIRONMENT_FAILED):
            reply = trajectory.turns[-1].sample.text
            after = f", after the reply {excerpt(repr(reply))}" if reply else ""
            self._failed[problem.source].append((problem.id, reason.partition(": ")[2] + after))

    def report(self) -> None:
        for source, failed in self._failed.items():
            count, first = f"{len(failed):,} of {self._episodes[source]:,}", min(failed)[1]
            said = f"The environment of {source} failed in {count} episodes. In one, {first}."
            if len(failed) == self._episodes[source] and len(dict(failed)) >= FEWEST_TASKS_TO_STOP:
                raise InputError(
                    f"{said} It must respond to any reply within episodes.seconds, while "
                    "episodes.at_once of them share the processor."
                )
            say(f"warning: {said}")


class _Loop(Generic[AnyRequest]):
    def __init__(
        self,
        engine: EngineFor[AnyRequest],
        renderer: Renderer[AnyRequest],
        episodes: Sequence[Episode],
        sampling: Sampling,
        graders: Graders | None,
        new_env: Callable[[], Env] | None,
    ) -> None:
        self._engine: EngineFor[AnyRequest] = engine
        self._renderer: Renderer[AnyRequest] = renderer
        self._sampling, self._new_env = sampling, new_env
        self._environments = graders and Environments(graders)
        # Cached, since a problem's episodes usually have the same opening messages.
        self._render: Callable[..., AnyRequest] = cache(renderer.request)
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE)
        self._queues: defaultdict[float, deque[tuple[int, Episode]]] = defaultdict(deque)
        """The episodes that have not begun, by how many of their kind may be open at once."""
        for place, episode in enumerate(episodes):
            problem = episode.problem
            most = episode_settings(problem).at_once if problem.is_episode else math.inf
            self._queues[most].append((place, episode))
        self._open: dict[EpisodeState[AnyRequest], tuple[int, float]] = {}
        self._late: set[Future[Any]] = set()

    def run(self) -> Iterator[tuple[int, Trajectory]]:
        while self._begin_episodes():
            yield from self._wait_for_environments()
            yield from self._consult()
            if ready := [each for each in self._open if not each.pending]:
                yield from self._sample(ready)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        wait([*filter(None, (state.host.close() for state in self._open))], CLOSING_SECONDS)

    def _begin_episodes(self) -> bool:
        """Begin as many as there is room for, and say whether any is open."""
        taken = Counter(most for _, most in self._open.values())
        for most, queue in self._queues.items():
            for _ in range(int(min(len(queue), most - taken[most]))):
                place, episode = queue.popleft()
                self._open[self._begun(episode)] = place, most
        return bool(self._open)

    def _begun(self, episode: Episode) -> EpisodeState[AnyRequest]:
        host: SharedHost | ThreadHost
        tools, problem = self._renderer.tools, episode.problem
        if not problem.is_episode:
            env = self._new_env() if self._new_env else ToolEnv(tools) if tools else SingleTurnEnv()
            host = SharedHost(env, self._threads)
        elif self._environments:
            host = self._environments.open(problem)
            if self._sampling.temperature:
                # Tasks may open with the same words, and would then all get the same first reply.
                episode = replace(episode, index=episode.index + (int(problem.id, 16) << 32))
        else:
            raise ValueError("A problem with an environment is played with `graders`.")
        return EpisodeState(episode, host, self._renderer, self._sampling.max_tokens, self._render)

    def _wait_for_environments(self) -> Iterator[tuple[int, Trajectory]]:
        """Wait for them all, but for a slow one only while nothing else could go on."""
        for state in [each for each in self._open if each.pending]:
            if isinstance(state.host, SharedHost):
                yield from self._advanced(state)
        impatient_at = math.inf
        while waiting := {each.pending: each for each in self._open if each.pending}:
            now = monotonic()
            if due := [s for call, s in waiting.items() if call.done() or s.host.deadline <= now]:
                for state in due:
                    yield from self._advanced(state)
                continue
            if len(waiting) < len(self._open) or self._has_room():
                impatient_at = min(impatient_at, now + PATIENCE_SECONDS)
                if now >= impatient_at or self._late.issuperset(waiting):
                    break
            until = min(impatient_at, *(state.host.deadline for state in waiting.values()))
            wait(waiting, until - now, FIRST_COMPLETED)
        self._late = set(waiting)

    def _has_room(self) -> bool:
        taken = Counter(most for _, most in self._open.values())
        return any(queue and taken[most] < most for most, queue in self._queues.items())

    def _consult(self) -> Iterator[tuple[int, Trajectory]]:
        """Ask each frozen model for all the messages that environments want of it."""
        batches = defaultdict(list)
        for state in self._open:
            if asked := state.consultation:
                batches[asked.user.model_dump_json(), asked.content].append((state, asked))
        for batch in batches.values():
            assert self._environments
            first, conversations = batch[0][1], [(c.conversation, c.seed) for _, c in batch]
            sampling = Sampling(first.user.max_tokens, first.user.temperature)
            graders = self._environments.graders
            replies = graders.converse(first.user.model, first.content, conversations, sampling)
            for (state, asked), reply in zip(batch, replies, strict=True):
                if said := split_reasoning(reply.text)[1].strip():
                    state.take(asked.then(said))
                else:
                    state.fail(EnvironmentFault("the simulated user wrote no message"))
                yield from self._if_done(state)

    def _sample(
        self, states: Sequence[EpisodeState[AnyRequest]]
    ) -> Iterator[tuple[int, Trajectory]]:
        """Sample a reply for each episode, and start its environment's step at once."""
        waiting = defaultdict(list)
        for state in states:
            waiting[state.request].append(state)
        stepping: deque[tuple[EpisodeState[AnyRequest], Future[Any]]] = deque()
        for request, sample in self._engine.generate(list(waiting), self._sampling):
            for state in waiting.pop(request):
                state.reply(sample)
                assert state.pending
                stepping.append((state, state.pending))
            while stepping and stepping[0][1].done():
                yield from self._advanced(stepping.popleft()[0])
        if waiting:
            raise RuntimeError(f"The engine left {len(waiting)} requests unanswered.")

    def _advanced(self, state: EpisodeState[AnyRequest]) -> Iterator[tuple[int, Trajectory]]:
        state.advance()
        return self._if_done(state)

    def _if_done(self, state: EpisodeState[AnyRequest]) -> Iterator[tuple[int, Trajectory]]:
        if state.done:
            yield self._open.pop(state)[0], state.take_trajectory()
