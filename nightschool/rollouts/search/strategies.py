"""Choosing one answer from several samples, without a reference: by vote, by score, or by both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from threading import Lock
from typing import Any, Literal, NamedTuple

from nightschool.config.stages.scorer import SearchSettings, StrategyName
from nightschool.core.errors import InputError
from nightschool.grading.graders import Graders, with_each_reference
from nightschool.grading.voting import ballots
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import Renderer
from nightschool.rollouts.search.beam import BeamSearch
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.types.problem import Problem
from nightschool.types.sampling import EngineFor, Sampling
from nightschool.types.trajectory import Trajectory


class Strategy(NamedTuple):
    name: StrategyName | Literal["greedy"]
    samples: int = 1

    def __str__(self) -> str:
        wording = {
            "greedy": "the greedy answer",
            "majority": "a majority vote of {}",
            "best_of_n": "the best of {}",
            "weighted_vote": "a weighted vote of {}",
            "beam": "beam search with {}",
        }
        return wording[self.name].format(self.samples)


class Found(NamedTuple):
    trajectory: Trajectory
    score: float
    """From 0 to 1, how strongly the search favours the answer. A `SearchPlan` calibrates it."""
    written: int
    """The tokens of all the samples."""
    read: int
    """The tokens that the scorer read."""


def best(scores: Sequence[float]) -> tuple[int, float]:
    """The place of the highest score, the first among equals, and that score."""
    place = max(range(len(scores)), key=scores.__getitem__)
    return place, scores[place]


def vote(answers: Sequence[str | None], weights: Sequence[float]) -> tuple[int, float]:
    """The place of the weightiest sample of the weightiest answer, and that answer's mean weight.

    The mean is over all samples, so the others count against it. One without an answer has no vote.
    """
    totals: dict[str, float] = defaultdict(float)
    for answer, weight in zip(answers, weights, strict=True):
        if answer is not None:
            totals[answer] += weight
    if not totals:
        return best(weights)[0], 0.0
    winner = max(totals, key=totals.__getitem__)
    voters = [place for place, answer in enumerate(answers) if answer == winner]
    return max(voters, key=weights.__getitem__), totals[winner] / len(answers)


@dataclass(frozen=True)
class Searcher:
    """Searches with a scorer. Several threads may use it, each with an engine of its own."""

    verifier: Verifier
    graders: Graders
    settings: SearchSettings
    seed: int
    _grading: Lock = field(default_factory=Lock)

    def run(
        self,
        engine: EngineFor[Any],
        renderer: Renderer[Any],
        problems: Sequence[Problem],
        strategy: Strategy,
    ) -> list[Found]:
        how = self.settings
        temperature = 0.0 if strategy.name == "greedy" else how.temperature
        sampling = Sampling(how.max_tokens, temperature, how.top_p, self.seed).effective()
        if strategy.name == "beam":
            search = BeamSearch(engine, renderer, self.verifier, sampling, how)
            found = []
            for each in search.run(problems, strategy.samples):
                place, score = best([s.whole * (t.finish == "stop") for t, s in each.finished])
                found.append(Found(each.finished[place][0], score, each.written, each.read))
            return found

        episodes = [Episode(each, n) for each in problems for n in range(strategy.samples)]
        drawn = iter(run_episodes(engine, renderer, episodes, sampling))
        groups = [list(islice(drawn, strategy.samples)) for _ in problems]
        scored = [] if strategy.name == "majority" else groups
        scores = (each.whole for each in self.verifier([r for g in scored for r in _ended(g)]))
        return [self._choose(group, scores, strategy) for group in groups]

    def _choose(
        self, group: Sequence[Trajectory], scores: Iterator[float], strategy: Strategy
    ) -> Found:
        """A sample that was cut off has no answer, and is not scored."""
        ended = [each.finish == "stop" for each in group]
        if strategy.name == "majority":
            weights, read = [*map(float, ended)], 0
        else:
            weights = [next(scores) if has_ended else 0.0 for has_ended in ended]
            read = self.verifier.tokens_read(_ended(group))
        by_vote = strategy.name in ("majority", "weighted_vote")
        place, score = vote(self._answers(group), weights) if by_vote else best(weights)
        return Found(group[place], score, sum(each.length for each in group), read)

    def _answers(self, group: Sequence[Trajectory]) -> list[str | None]:
        """The samples' ballots. The grader is shown no reference, so none can sway the vote."""
        problem = replace(with_each_reference(group[0].problem)[0], answer="", solution=None)
        try:
            with self._grading:
                read = self.graders[problem.grader]
                answers = [
                    read(problem, each.text, lenient=True).extracted
                    if each.finish == "stop"
                    else None
                    for each in group
                ]
                return ballots(problem, answers, self.graders)
        except InputError as error:
            raise InputError(
                f"A vote needs a grader that finds the answer without a reference. {error} Or set "
                "search.strategies=[best_of_n]."
            ) from error


def _ended(group: Sequence[Trajectory]) -> list[Response]:
    return [Response(each.problem.messages, each.text) for each in group if each.finish == "stop"]
