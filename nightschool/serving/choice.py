"""One of a request's replies: an episode, run as in evaluation, that can be read as it goes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from nightschool.engines.jobs import Job
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.serving.model import LoadedModel
from nightschool.serving.text import before_possible_stop, before_stop, settled
from nightschool.types.message import Message
from nightschool.types.sampling import Request, Sample, Sampling, Tokens
from nightschool.types.trajectory import Turn


class Finished(NamedTuple):
    text: str
    finish_reason: Literal["stop", "length"]
    tokens: int
    further: Mapping[str, object] = {}
    """Fields of the choice beyond OpenAI's."""


class _TurnKeeper(TokenRenderer):
    """Keeps each turn after which the episode went on, with its tools' results."""

    turns: tuple[Turn, ...] = ()

    def extend(
        self, request: Request, reply: Sample, observation: Sequence[Message]
    ) -> tuple[Request, Tokens]:
        self.turns += (Turn(reply, observation=tuple(observation)),)
        return super().extend(request, reply, observation)

    def transcript(self) -> str:
        return self.tools.transcript(self.turns) if self.tools else ""


class Choice:
    """`run` blocks, on a thread of its own. Other threads may read `text_so_far`, or `cancel`.

    To the episode loop it is an engine, which hands each turn to the model's shared batch.
    """

    def __init__(self, model: LoadedModel, episode: Episode, stops: Sequence[str]) -> None:
        self._model, self._episode, self._stops = model, episode, stops
        self._renderer = _TurnKeeper(model.chat)
        self._job: Job | None = None
        self._is_cancelled = self._met_a_stop = False
        # Each token has a byte or more, so a stop that the latest one completes lies within these.
        longest = max((len(stop.encode()) for stop in stops), default=0)
        self._tail = longest + model.unsettled + 1

    def run(self, sampling: Sampling) -> Finished:
        (trajectory,) = run_episodes(self, self._renderer, [self._episode], sampling)
        text = before_stop(trajectory.text, self._stops)
        stopped = trajectory.finish == "stop" or self._met_a_stop or text != trajectory.text
        return Finished(text, "stop" if stopped else "length", trajectory.length)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._job:
            self._job.cancel()

    @property
    def progress(self) -> int:
        """A count that changes whenever `text_so_far` may have."""
        if self._renderer.tools:
            return len(self._renderer.turns)
        return len(self._job.tokens) if self._job else 0

    def text_so_far(self) -> str:
        """A start of the finished text. With tools it has whole turns, as calls are rewritten."""
        text = self._renderer.transcript()
        if self._job and not self._renderer.tools:
            text = settled(self._model.chat, self._job.tokens[:], self._model.unsettled)
        return before_possible_stop(text, self._stops)

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        (request,) = requests
        written = sum(turn.sample.length for turn in self._renderer.turns)
        limit = min(sampling.max_tokens - written, self._model.context - len(request.prompt))
        self._job = job = Job(request, replace(sampling, max_tokens=limit), self._reaches_a_stop)
        if limit > 0 and not self._is_cancelled and not self._has_stop(self._renderer.transcript()):
            self._model.jobs.put(job)
            job.wait()
        tokens = tuple(job.tokens)
        text = self._model.chat.response(tokens)
        yield request, Sample(tokens, text, "stop" if job.stopped else "length")

    def _reaches_a_stop(self, tokens: Sequence[int]) -> bool:
        """This runs in the engine's loop, so the whole reply is decoded only to confirm a find."""
        if self._stops and len(tokens) > self._model.unsettled:
            response = self._model.chat.response
            is_likely = self._has_stop(response(tokens[-self._tail :]))
            self._met_a_stop = is_likely and self._has_stop(response(tokens))
        return self._met_a_stop

    def _has_stop(self, text: str) -> bool:
        return any(stop in text for stop in self._stops)
