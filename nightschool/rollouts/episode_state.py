"""One episode in progress, which waits in turn for its environment and for its policy."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Generic

from nightschool.rollouts.environments.context import Context
from nightschool.rollouts.environments.hosts import (
    EnvironmentFault,
    SharedHost,
    ThreadHost,
    resolved,
)
from nightschool.rollouts.environments.user import Consultation
from nightschool.rollouts.renderers import Renderer
from nightschool.types.env import ENVIRONMENT_FAILED, Step
from nightschool.types.episode_log import Messages
from nightschool.types.message import Message, as_transcript
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.sampling import AnyRequest, Request, Sample, Tokens
from nightschool.types.trajectory import UNGRADED, Trajectory, Turn
from nightschool.types.verdict import Verdict

OUT_OF_TURNS = "it ran out of turns"

_NO_REPLY = Sample((), "", "stop")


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


class EpisodeState(Generic[AnyRequest]):
    """It waits for `pending`, or else for `consultation`, or else for a reply to `request`."""

    request: AnyRequest

    def __init__(
        self,
        episode: Episode,
        host: SharedHost | ThreadHost,
        renderer: Renderer[AnyRequest],
        max_tokens: int,
        render: Callable[[Messages, Tokens], AnyRequest] | None = None,
    ) -> None:
        """`render` may stand in for `renderer.request`, to cache it."""
        self.host, self.done = host, False
        self.consultation: Consultation | None = None
        self._episode, self._tokens_left = episode, max_tokens
        self._renderer: Renderer[AnyRequest] = renderer
        self._render: Callable[[Messages, Tokens], AnyRequest] = render or renderer.request
        self._steps_left = host.settings.turns if isinstance(host, ThreadHost) else math.inf
        self._opening: Messages = ()
        self._prompt: Tokens = ()
        self._context: Context | None = None
        self._reply: Sample | None = None
        self._turns: list[Turn] = []
        self._verdict: Verdict | None = None
        self.pending: Future[Any] | None = host.reset(episode.problem)
        if isinstance(host, SharedHost):
            self.advance()

    @property
    def wants_summary(self) -> bool:
        return bool(self._context and self._context.wants_summary)

    def reply(self, sample: Sample) -> None:
        """Hand the policy's reply to the environment."""
        # A server may report more tokens than the limit that it obeyed, so the only reply to a
        # single question is never cut.
        if sample.length > self._tokens_left and (self._turns or self._renderer.tools):
            sample = self._renderer.truncate(sample, self._tokens_left)
        self._reply = sample
        if sample.finish != "stop" or self.wants_summary:
            self.pending = resolved(Step(done=sample.finish != "stop"))
        else:
            self._steps_left -= 1
            self.pending = self.host.step(sample.text)

    def advance(self) -> None:
        """Take what the environment has returned. Past its deadline, it is given up."""
        assert self.pending
        call, self.pending = self.pending, None
        if self._verdict:  # It was being closed.
            self.done = True
        elif isinstance(self.host, ThreadHost) and not call.done():
            self.fail(self.host.give_up(), close=False)
        else:
            try:
                response = call.result()
            except EnvironmentFault as fault:
                self.fail(fault)
            else:
                self.take(response)

    def take(self, step: Step | Consultation) -> None:
        self.consultation = step if isinstance(step, Consultation) else None
        if isinstance(step, Consultation):
            return
        if self._reply:
            self._record(self._reply, step)
            return
        self._opening = tuple(step.messages)
        self._prompt = self._start_from(self._opening, self._episode.prefix)
        if isinstance(self.host, ThreadHost):
            self._context = Context(self._opening, self.host.settings)

    def fail(self, fault: EnvironmentFault, *, close: bool = True) -> None:
        self.consultation = None
        self._turns.append(Turn(self._reply or _NO_REPLY))
        self._end(Verdict(0.0, None, f"{ENVIRONMENT_FAILED}: {fault}", failed=True), close=close)

    def take_trajectory(self) -> Trajectory:
        turns, tools, problem = tuple(self._turns), self._renderer.tools, self._episode.problem
        self._turns.clear()
        text = tools.transcript(turns) if tools else turns[-1].sample.text
        if not isinstance(self.host, ThreadHost):
            return Trajectory(problem, self._prompt, turns, text)
        if self.host.judged:
            text = _conversation(self._opening, turns)
        verdict = self._verdict or UNGRADED
        return Trajectory(problem, self._prompt, turns, text, verdict, self._opening)

    def _start_from(self, messages: Messages, prefix: Tokens = ()) -> Tokens:
        request = self._render((*self._episode.examples, *messages), prefix)
        self.request = replace(request, index=self._episode.index)
        return request.prompt if isinstance(request, Request) else ()

    def _record(self, reply: Sample, step: Step) -> None:
        self._reply = None
        self._tokens_left -= reply.length
        out_of_turns = not (step.done or step.truncated or self._steps_left)
        is_over = step.done or out_of_turns
        if step.truncated or (not is_over and self._tokens_left <= 0):
            is_over, reply = True, replace(reply, finish="length")
        if is_over:
            self._turns.append(Turn(reply, step.reward))
            self._end(self._outcome(reply, out_of_turns=out_of_turns))
            return
        observation = tuple(step.messages)
        restart: Messages = ()
        if self._context:
            observation, restart = self._context.after(reply.text, observation)
        if restart:
            turn = Turn(reply, step.reward, observation, (), restart, self._start_from(restart))
        else:
            self.request, tokens = self._renderer.extend(self.request, reply, observation)
            turn = Turn(reply, step.reward, observation, tokens)
        self._turns.append(turn)

    def _outcome(self, last: Sample, *, out_of_turns: bool) -> Verdict:
        """The verdict that the episode itself gives. It is `UNGRADED` where a grader must say."""
        problem = self._episode.problem
        limit = OUT_OF_TURNS if out_of_turns else "" if last.finish == "stop" else "it was cut off"
        if not problem.is_scored_by_rewards:
            return Verdict(0.0, None, limit) if limit and problem.is_episode else UNGRADED
        # Rounded, since three rewards of a third must add up to a solved episode.
        score = round(math.fsum(turn.reward for turn in self._turns), 9)
        said = split_reasoning(last.text)[1].strip() if last.finish == "stop" else None
        return Verdict(score, said, limit if limit and score < 1 else f"it scored {score:g}")

    def _end(self, verdict: Verdict, *, close: bool = True) -> None:
        self._verdict = verdict
        self.pending = self.host.close() if close else None
        self.done = not self.pending


def _conversation(opening: Messages, turns: Sequence[Turn]) -> str:
    """The whole episode without the policy's reasoning, as a judge reads it."""
    messages = list(opening)
    for turn in turns:
        said = split_reasoning(turn.sample.text)[1].strip()
        messages += [Message("assistant", said), *turn.observation]
    return as_transcript(messages)
