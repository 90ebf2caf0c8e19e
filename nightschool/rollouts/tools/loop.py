"""The one loop by which a model uses tools: an engine that asks another, turn after turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Generic, Protocol

from nightschool.rollouts.tools.calls import Call, CallFormat, calls_in, rewritten
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import Turn, transcript
from nightschool.types.sampling import AnyRequest, EngineFor, Sample, Sampling


class Dialect(Protocol[AnyRequest]):
    """How one model writes its calls, and is told their results."""

    toolbox: Toolbox
    result_marks: Sequence[str]
    """The tags around a result, which nothing else may hold."""

    @property
    def calls(self) -> CallFormat: ...

    def answered(
        self, request: AnyRequest, turn: Sample, outputs: list[str]
    ) -> tuple[AnyRequest, tuple[int, ...]]:
        """The request for the next turn, and the tokens that it puts after this one."""

    def cut(self, turn: Sample, length: int) -> Sample:
        """The turn as if it had met a limit of `length` tokens."""


@dataclass
class _Episode(Generic[AnyRequest]):
    first: AnyRequest
    next: AnyRequest
    turns: list[Turn] = field(default_factory=list)
    so_far: Sample = field(default_factory=lambda: Sample((), "", "stop"))

    def said(self, turn: Sample, text: str) -> None:
        self.turns.append(Turn(text, []))
        tokens, counted = self.so_far.tokens + turn.tokens, self.so_far.counted + turn.counted
        self.so_far = replace(self.so_far, tokens=tokens, counted=counted, finish=turn.finish)

    def heard(self, outputs: list[str], request: AnyRequest, tokens: tuple[int, ...]) -> None:
        self.turns[-1].outputs.extend(outputs)
        self.next = request
        before: Sample = self.so_far
        given = (*before.given, *range(len(before.tokens), len(before.tokens) + len(tokens)))
        calls = before.calls + len(outputs)
        self.so_far = replace(before, tokens=before.tokens + tokens, given=given, calls=calls)

    def whole(self) -> Sample:
        return replace(self.so_far, text=transcript(self.turns))


class ToolLoop(Generic[AnyRequest]):
    """`max_tokens` is for the model's own tokens in all its turns.

    Every turn is drawn with the whole budget and cut to what is left, so that a turn is the same
    sample, in the cache too, whatever else is in its batch.
    """

    def __init__(self, engine: EngineFor[AnyRequest], dialect: Dialect[AnyRequest]) -> None:
        self._engine: EngineFor[AnyRequest] = engine
        self._dialect: Dialect[AnyRequest] = dialect

    def generate(
        self, requests: Sequence[AnyRequest], sampling: Sampling
    ) -> Iterator[tuple[AnyRequest, Sample]]:
        waiting = [_Episode(request, request) for request in dict.fromkeys(requests)]
        while waiting:
            by_request = {episode.next: episode for episode in waiting}
            calling = []
            for request, turn in self._engine.generate(list(by_request), sampling):
                episode = by_request[request]
                if calls := self._take(episode, turn, sampling.max_tokens):
                    calling.append((episode, turn, calls))
                else:
                    yield episode.first, episode.whole()

            results = iter(self._dialect.toolbox.run([c for *_, calls in calling for c in calls]))
            for episode, turn, calls in calling:
                outputs = list(islice(results, len(calls)))
                episode.heard(outputs, *self._dialect.answered(episode.next, turn, outputs))
            waiting = [episode for episode, *_ in calling]

    def _take(self, episode: _Episode[AnyRequest], turn: Sample, budget: int) -> list[Call]:
        """Add a turn, and give the calls to answer. One that may go no further is cut off."""
        form, toolbox = self._dialect.calls, self._dialect.toolbox
        left = budget - episode.so_far.length
        if turn.length > left:
            turn = self._dialect.cut(turn, left)
        if any(mark in turn.text for mark in self._dialect.result_marks):  # It made one up.
            turn = replace(turn, finish="length")
        calls = [call for call, *_ in calls_in(turn.text, form)] if turn.finish == "stop" else []
        too_many = episode.so_far.calls + len(calls) > toolbox.settings.calls
        if calls and (too_many or turn.length == left):
            turn, calls = replace(turn, finish="length"), []
        episode.said(turn, rewritten(turn.text, form, toolbox.tags.write))
        return calls
