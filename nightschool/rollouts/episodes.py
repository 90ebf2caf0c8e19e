"""The one loop that runs episodes, in batches over any engine, and the grading of their results."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Generic

from nightschool.core.host import MOST_AT_ONCE
from nightschool.grading.graders import Graders
from nightschool.rollouts.envs import default_env
from nightschool.rollouts.renderers import Renderer
from nightschool.types.env import Env, Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.sampling import AnyRequest, EngineFor, Request, Sample, Sampling, Tokens
from nightschool.types.trajectory import Trajectory, Turn
from nightschool.types.verdict import Verdict

_REFUSED = Verdict(0.0, None, "the endpoint refused the request", failed=True)


@dataclass(frozen=True)
class Episode:
    """One episode to run."""

    problem: Problem
    index: int = 0
    """Tells the episodes of one problem apart, so that each gets its own random numbers."""
    examples: Sequence[Message] = ()
    """Few-shot examples, which go before the environment's opening messages."""
    prefix: Tokens = ()
    """Tokens that the first reply continues from, such as a hint. They are part of the prompt."""


def run_episodes(
    engine: EngineFor[AnyRequest],
    renderer: Renderer[AnyRequest],
    episodes: Sequence[Episode],
    sampling: Sampling,
    *,
    new_env: Callable[[], Env] | None = None,
    on_finish: Callable[[], None] = lambda: None,
) -> list[Trajectory]:
    """Run each episode to its end, and return their ungraded trajectories in the same order."""
    trajectories = {}
    finishing = finishing_episodes(engine, renderer, episodes, sampling, new_env=new_env)
    for place, trajectory in finishing:
        trajectories[place] = trajectory
        on_finish()
    return [trajectories[place] for place in range(len(episodes))]


def finishing_episodes(
    engine: EngineFor[AnyRequest],
    renderer: Renderer[AnyRequest],
    episodes: Sequence[Episode],
    sampling: Sampling,
    *,
    new_env: Callable[[], Env] | None = None,
) -> Generator[tuple[int, Trajectory]]:
    """Yield each episode's place and ungraded trajectory as it ends, and keep none of them.

    Each round samples one reply for every unfinished episode, as one batch. Environments take
    their steps on threads, so a slow one holds up neither the engine nor the others.

    `sampling.max_tokens` limits the policy's own tokens in all of an episode's turns together.
    Every reply is drawn with the whole limit and then cut to what is left, so that it is the same
    sample, in the cache too, whatever else is in its batch.
    """
    # Cached, since a problem's episodes usually have the same opening messages.
    render: Callable[[tuple[Message, ...], Tokens], AnyRequest] = cache(renderer.request)
    states: list[_State[AnyRequest]] = []
    for place, episode in enumerate(episodes):
        env = new_env() if new_env else default_env(renderer.tools)
        opening = tuple(chain(episode.examples, env.reset(episode.problem)))
        request = replace(render(opening, episode.prefix), index=episode.index)
        states.append(_State(place, episode.problem, env, renderer, request, sampling.max_tokens))

    threads = ThreadPoolExecutor(MOST_AT_ONCE)
    try:
        while unfinished := [state for state in states if not state.done]:
            for state, reply, step in _round(engine, unfinished, sampling, threads):
                state.record(reply, step)
                if state.done:
                    yield state.place, state.take_trajectory()
    finally:
        threads.shutdown(cancel_futures=True)


def graded(
    groups: Sequence[Sequence[Trajectory]], graders: Graders, *, lenient: bool
) -> list[list[Trajectory]]:
    """The groups of trajectories with their verdicts. They are graded as one batch.

    A trajectory that an endpoint refused is not graded, and is neither right nor wrong.
    """
    answers = [(each.problem, text_to_grade(each)) for group in groups for each in group]
    verdicts = verdicts_on(answers, graders, lenient=lenient)
    return [[each.with_verdict(next(verdicts)) for each in group] for group in groups]


def text_to_grade(trajectory: Trajectory) -> str | None:
    return None if trajectory.finish == "refused" else trajectory.text


def verdicts_on(
    answers: Sequence[tuple[Problem, str | None]], graders: Graders, *, lenient: bool
) -> Iterator[Verdict]:
    """The verdict on each problem's `text_to_grade`, in order."""
    problems = [problem for problem, text in answers if text is not None]
    texts = [text for _, text in answers if text is not None]
    verdicts = graders.grade_all(problems, texts, lenient=lenient)
    return (_REFUSED if text is None else next(verdicts) for _, text in answers)


@dataclass
class _State(Generic[AnyRequest]):
    """An episode in progress."""

    place: int
    problem: Problem
    env: Env
    renderer: Renderer[AnyRequest]
    request: AnyRequest
    """The request for the next reply."""
    tokens_left: int
    turns: list[Turn] = field(default_factory=list)
    done: bool = False

    def __post_init__(self) -> None:
        self._prompt: Tokens = self.request.prompt if isinstance(self.request, Request) else ()

    def within_limit(self, reply: Sample) -> Sample:
        # A server may report more tokens than the limit that it obeyed, so a first reply without
        # tools is never cut.
        if reply.length > self.tokens_left and (self.turns or self.renderer.tools):
            return self.renderer.truncate(reply, self.tokens_left)
        return reply

    def step(self, reply: Sample) -> Step:
        return self.env.step(reply.text) if reply.finish == "stop" else Step(done=True)

    def record(self, reply: Sample, step: Step) -> None:
        self.tokens_left -= reply.length
        cut_off = step.truncated or (not step.done and self.tokens_left <= 0)
        self.done = step.done or cut_off
        if self.done:
            reply = replace(reply, finish="length") if cut_off else reply
            self.turns.append(Turn(reply, step.reward))
        else:
            self.request, tokens = self.renderer.extend(self.request, reply, step.messages)
            self.turns.append(Turn(reply, step.reward, tuple(step.messages), tokens))

    def take_trajectory(self) -> Trajectory:
        turns, tools = tuple(self.turns), self.renderer.tools
        self.turns.clear()
        text = tools.transcript(turns) if tools else turns[-1].sample.text
        return Trajectory(self.problem, self._prompt, turns, text)


def _round(
    engine: EngineFor[AnyRequest],
    states: Sequence[_State[AnyRequest]],
    sampling: Sampling,
    threads: ThreadPoolExecutor,
) -> Iterator[tuple[_State[AnyRequest], Sample, Step]]:
    """Sample a reply for each episode, and yield it with its environment's step."""
    waiting = defaultdict(list)
    for state in states:
        waiting[state.request].append(state)
    stepping: deque[tuple[_State[AnyRequest], Sample, Future[Step]]] = deque()

    def oldest() -> tuple[_State[AnyRequest], Sample, Step]:
        state, reply, step = stepping.popleft()
        return state, reply, step.result()

    for request, sample in engine.generate(list(waiting), sampling):
        for state in waiting.pop(request):
            reply = state.within_limit(sample)
            stepping.append((state, reply, threads.submit(state.step, reply)))
        while stepping and stepping[0][2].done():
            yield oldest()
    if waiting:
        raise RuntimeError(f"The engine left {len(waiting)} requests unanswered.")
    while stepping:
        yield oldest()
