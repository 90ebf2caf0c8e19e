"""Timed trials of several models on the same questions: what is asked, in what order, and the sums.

In a trial each model writes whole answers, one at a time, and then works on a batch of requests.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from itertools import cycle, islice
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from nightschool.grading.graders import Graders
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import Renderer
from nightschool.types.problem import Problem
from nightschool.types.sampling import Engine, Request, Sample, Sampling

TOKENS_A_TRIAL = 96
"""Short answers are timed several to a trial, up to this many tokens of the wordiest model."""

FEWEST_TOKENS = 4
"""A shorter answer gives no decoding rate, which the time for its prompt would swamp."""

MOST_QUESTIONS = 3
"""The most whole answers in a trial."""


class Trial(NamedTuple):
    """What every model is asked in one trial."""

    questions: Sequence[Problem]
    openings: Sequence[Problem]
    """Questions of their length, each asked for one token, to time the reading of a prompt.

    They are other questions, since llama.cpp and vLLM do not read the same prompt twice.
    """
    batch: Sequence[Problem]


class Times(NamedTuple):
    """What one model did in one trial."""

    answers: int
    tokens: int
    seconds: float
    decoded_tokens: int
    """The tokens after the first, in each answer's first turn."""
    decoding_seconds: float
    batch_tokens: int
    batch_seconds: float


def plan_trials(
    problems: Sequence[Problem], lengths: Sequence[Sequence[int]], trials: int, batch: int
) -> list[Trial]:
    """The trials, given each model's answer lengths for the first problems.

    No problem is asked twice while there are others. One that leaves a model no room for an answer
    is not asked, so there may be no trial at all.
    """
    known = len(lengths[0])
    fit = [place for place in range(known) if all(each[place] for each in lengths)]
    if not fit:
        return []
    columns = [[each[place] for place in fit] for each in lengths]
    count = max(1, min(MOST_QUESTIONS, int(TOKENS_A_TRIAL / max(map(fmean, columns)))))
    sizes = [_size(problems[place]) for place in fit]
    chosen = [fit[place] for place in typical([*columns, sizes], trials * count)]
    unused = [place for place in (*fit, *range(known, len(problems))) if place not in chosen]

    asked, planned = cycle(chosen), []
    for _ in range(trials):
        questions = [problems[place] for place in islice(asked, count)]
        size = fmean(map(_size, questions))
        openings = nsmallest(2, unused or fit, key=lambda place: abs(_size(problems[place]) - size))
        unused = [place for place in unused if place not in openings]
        planned.append((questions, [problems[place] for place in openings]))
    if len(unused) < batch:
        unused += [place for place in fit if place not in unused]
    rest, batch = cycle(unused), min(batch, len(unused))
    return [Trial(*each, [problems[place] for place in islice(rest, batch)]) for each in planned]


def typical(columns: Sequence[Sequence[int]], count: int) -> list[int]:
    """Up to `count` rows, whose mean in each column is near that of the whole column.

    The lengths of a model's answers vary so much that a few random questions could halve or double
    a speed-up. Each row in turn is the one that brings the means so far closest.
    """
    means, chosen = [fmean(column) for column in columns], list[int]()

    def distance(row: int) -> float:
        return sum(
            (fmean(column[each] for each in (*chosen, row)) / mean - 1) ** 2
            for column, mean in zip(columns, means, strict=True)
        )

    for _ in range(min(count, rows := len(columns[0]))):
        chosen.append(min((row for row in range(rows) if row not in chosen), key=distance))
    return chosen


@dataclass(frozen=True)
class TimedModel:
    engine: Engine
    """An engine with no sample cache before it."""
    renderer: Renderer[Request]
    sampling: Sampling
    batch_tokens: int
    """The most tokens that each request of a batch gets."""
    clock: Callable[[], float] = perf_counter
    graders: Graders | None = None
    """They open the environments that problems name, whose time is part of an answer's."""

    def warm_up(self, problem: Problem) -> None:
        self._timed([problem], 2)

    def times(self, trial: Trial) -> Times:
        tokens, seconds, turns = 0, 0.0, []
        for question in trial.questions:
            engine, started = _TimedTurns(self.engine, self.clock), self.clock()
            played = [Episode(question)], self.sampling, self.graders
            (answer,) = run_episodes(engine, self.renderer, *played)
            seconds += self.clock() - started
            tokens += answer.length
            turns += engine.turns[:1]
        # A disturbance here would pass for faster decoding, so the quicker one counts.
        opening = min(self._timed([problem], 1)[1] for problem in trial.openings)
        turns = [
            (n - 1, took - opening) for n, took in turns if n >= FEWEST_TOKENS and took > opening
        ]
        return Times(
            len(trial.questions),
            tokens,
            seconds,
            sum(length for length, _ in turns),
            sum(took for _, took in turns),
            *self._timed(trial.batch, self.batch_tokens),
        )

    def _timed(self, problems: Sequence[Problem], limit: int) -> tuple[int, float]:
        """The tokens written and the seconds taken, for these problems at once."""
        requests = [self.renderer.request(problem.messages) for problem in problems]
        sampling = replace(self.sampling, max_tokens=min(limit, self.sampling.max_tokens))
        started = self.clock()
        tokens = sum(sample.length for _, sample in self.engine.generate(requests, sampling))
        return tokens, self.clock() - started


def interleaved(
    models: Mapping[str, TimedModel], trials: Sequence[Trial], warm_up: Problem
) -> dict[str, list[Times]]:
    """Each model's times. Their order turns round at each trial, so a steady drift favours none."""
    for model in models.values():
        model.warm_up(warm_up)
    times: dict[str, list[Times]] = {name: [] for name in models}
    for number, trial in enumerate(trials):
        for name in reversed(list(models)) if number % 2 else models:
            times[name].append(models[name].times(trial))
    return times


def summary(times: Sequence[Times], first: Sequence[Times] | None = None) -> dict[str, Any]:
    """A model's figures, each with its range over the trials, and its ratios to the model `first`.

    A figure is a ratio of sums over the trials. One that too short an answer cannot give is None.
    """
    figures: dict[str, Any] = {}
    for key, figure in _FIGURES.items():
        figures |= _with_range(key, figure(times), [figure([each]) for each in times])
    if not first:
        return figures
    pairs = [(times, first), *(([a], [b]) for a, b in zip(times, first, strict=True))]
    for key, (name, power) in _RATIOS.items():
        values = ((_FIGURES[name](ours), _FIGURES[name](theirs)) for ours, theirs in pairs)
        whole, *each = [(a / b) ** power if a and b else None for a, b in values]
        figures |= _with_range(key, whole, each)
    return figures


def speed_of(timing: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    """A timed model's decoding rate, in the form that `speed.speed` gives it."""
    figures = timing["models"][name]
    if not (rate := figures["tokens_per_second"]):
        return None
    conditions = {key: figures[key] for key in ("engine", "device") if key in figures}
    return {"tokens_per_second": round(rate, 1), "machine": timing["machine"], **conditions}


def _per(amount: str, unit: str) -> Callable[[Sequence[Times]], float | None]:
    def figure(times: Sequence[Times]) -> float | None:
        above, below = (sum(getattr(each, field) for each in times) for field in (amount, unit))
        return above / below if above > 0 and below > 0 else None

    return figure


_FIGURES = {
    "seconds_per_answer": _per("seconds", "answers"),
    "tokens_per_answer": _per("tokens", "answers"),
    "tokens_per_second": _per("decoded_tokens", "decoding_seconds"),
    "throughput": _per("batch_tokens", "batch_seconds"),
}

_RATIOS = {
    "speed_up": ("seconds_per_answer", -1),
    "tokens_per_second_ratio": ("tokens_per_second", 1),
    "throughput_ratio": ("throughput", 1),
}
"""Each ratio's figure, and the power that puts the faster model above 1."""


def _with_range(key: str, whole: float | None, each: Sequence[float | None]) -> dict[str, Any]:
    known = [float(f"{value:.4g}") for value in each if value]
    return {
        key: whole and float(f"{whole:.4g}"),
        f"{key}_range": [min(known), max(known)] if len(known) == len(each) else None,
    }


def _size(problem: Problem) -> int:
    return max(1, sum(len(message.content) for message in problem.messages))


class _TimedTurns:
    """An engine that notes each reply's tokens and seconds, which leave out the time of tools."""

    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self._engine, self._clock = engine, clock
        self.turns: list[tuple[int, float]] = []

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        started = self._clock()
        replies = list(self._engine.generate(requests, sampling))
        self.turns.append((sum(sample.length for _, sample in replies), self._clock() - started))
        return iter(replies)
