"""Beam search by steps, led by a process scorer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from nightschool.config.stages.sampling import Beam
from nightschool.core.errors import InputError
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import Renderer, TokenRenderer
from nightschool.rollouts.search.verifier import Response, Score, Verifier
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.sampling import EngineFor, Sample, Sampling, Tokens
from nightschool.types.steps import step_ends
from nightschool.types.trajectory import Trajectory, Turn


@dataclass
class Beams:
    """One problem's search."""

    problem: Problem
    live: list[Tokens] = field(default_factory=lambda: [()])
    finished: list[tuple[Trajectory, Score]] = field(default_factory=list)
    """Those that ended, or were cut off."""
    written: int = 0
    """The tokens that were sampled, with those beyond a step's end, which are thrown away."""
    read: int = 0
    """The tokens that the scorer read."""


class _Candidate(NamedTuple):
    trajectory: Trajectory
    can_go_on: bool

    @property
    def response(self) -> Response:
        own = self.trajectory
        return Response(own.problem.messages, own.text, own.finish == "stop")


class BeamSearch:
    def __init__(
        self,
        engine: EngineFor[Any],
        renderer: Renderer[Any],
        verifier: Verifier,
        sampling: Sampling,
        settings: Beam,
    ) -> None:
        if not isinstance(renderer, TokenRenderer) or renderer.tools:
            raise InputError(
                "Beam search goes on from a prefix of tokens, which a model behind an endpoint or "
                "with tools cannot do. Choose a local model without tools, or another strategy."
            )
        self._engine, self._renderer, self._verifier = engine, renderer, verifier
        self._limit, self._branches = sampling.max_tokens, settings.branches
        self._sampling = replace(sampling, max_tokens=min(settings.step_tokens, self._limit))

    def run(
        self, problems: Sequence[Problem], samples: int, examples: Sequence[Message] = ()
    ) -> list[Beams]:
        """Search every problem, a step at a time, with at most `samples` samples of each step."""
        searches, width = [Beams(each) for each in problems], max(1, samples // self._branches)
        while going := [each for each in searches if each.live]:
            episodes = [
                [
                    Episode(search.problem, index, examples, prefix)
                    for prefix in search.live
                    for index in range(samples // width if prefix else samples)
                ]
                for search in going
            ]
            every = [episode for own in episodes for episode in own]
            drawn = iter(run_episodes(self._engine, self._renderer, every, self._sampling))
            candidates = []
            for search, own in zip(going, episodes, strict=True):
                continuations = list(islice(drawn, len(own)))
                search.written += sum(each.length for each in continuations)
                longer = map(self._one_step_on, own, continuations)
                candidates.append([*{each.trajectory.tokens: each for each in longer}.values()])
            scores = iter(self._verifier([each.response for own in candidates for each in own]))
            for search, rivals in zip(going, candidates, strict=True):
                self._keep_best(search, rivals, list(islice(scores, len(rivals))), width)
        return searches

    def _one_step_on(self, episode: Episode, drawn: Trajectory) -> _Candidate:
        """The prefix with the first step of its continuation, as a trajectory from the start."""
        decode, separator = self._renderer.chat.response, self._verifier.description.separator
        start, whole = len(episode.prefix), episode.prefix + drawn.tokens
        ends = (end for end in step_ends(whole, decode, separator) if end > start)
        tokens = whole[: min(next(ends, start), self._limit)]
        sample = Sample(tokens, decode(tokens), drawn.finish if tokens == whole else "length")
        prompt = drawn.prompt[: len(drawn.prompt) - start]
        # Nothing at all is drawn once the model's context is full.
        can_go_on = sample.finish != "stop" and start < len(tokens) < self._limit
        return _Candidate(
            Trajectory(drawn.problem, prompt, (Turn(sample),), sample.text), can_go_on
        )

    def _keep_best(
        self, search: Beams, rivals: Sequence[_Candidate], scores: Sequence[Score], width: int
    ) -> None:
        """Keep the rivals whose newest step scores best. A finished beam keeps its place."""
        search.read += self._verifier.tokens_read([each.response for each in rivals])
        ranked = sorted(zip(rivals, scores, strict=True), key=lambda pair: -pair[1].steps[-1])
        kept = ranked[: width - len(search.finished)]
        search.live = [each.trajectory.tokens for each, _ in kept if each.can_go_on]
        search.finished += [(each.trajectory, score) for each, score in kept if not each.can_go_on]
