"""Sampling and grading any number of problems in bounded memory.

The engine is given thousands of episodes at a time, so that it seldom waits for the last of them.
Each goes to disk as it finishes, and they are read back a few at a time to be graded.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, Generic, NamedTuple, TypeVar

from nightschool.config.stages.sampling import Decoding
from nightschool.core.batches import batches
from nightschool.core.console import progress
from nightschool.core.spool import Spool
from nightschool.engines.sample_file import CacheFile
from nightschool.grading.graders import Graders
from nightschool.rollouts.episodes import Episode, finishing_episodes, to_grade, verdicts_on
from nightschool.rollouts.length_warnings import warn_of_cut_off
from nightschool.rollouts.policy import Policy, sampling_of
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sampling
from nightschool.types.trajectory import Trajectory
from nightschool.types.verdict import Verdict

T = TypeVar("T")

PROMPT_CHARACTERS_PER_EPISODE = 1024
"""A batch of longer prompts than this has fewer of them than `Policy.episodes_at_once`."""

GRADED_SAMPLES = 4096
GRADED_CHARACTERS = 2**24
"""The most that is graded at once, which is enough to keep a judge or the sandboxes busy."""


class _Job(NamedTuple):
    problem: Problem
    samples: int
    key: str | None
    """Its key in the verdict cache, if it can be kept there."""
    known: Any
    """Its entry in the verdict cache, or None."""


@dataclass(frozen=True, kw_only=True)
class Rollouts(Generic[T]):
    """How to sample and grade problems, and what to keep of each one's samples."""

    policy: Policy[Any]
    graders: Graders
    decoding: Decoding
    seed: int
    lenient: bool
    summarize: Callable[[list[Trajectory]], T]
    """What to keep of a problem's graded samples. With a `cache`, JSON must give it back as is."""
    examples: Sequence[Message] = ()
    as_asked: Callable[[Problem], Problem] = lambda problem: problem
    """Rewrites the messages that the policy is shown. The grader still gets the original."""
    cache: VerdictCache | None = None
    section: str | None = None
    """The settings whose `max_tokens` to name in a warning, if many samples are cut off."""
    judge_apart: bool = False
    """Whether the policy and a local judge take turns in memory, at the cost of reloading each."""

    def run(
        self, problems: Iterable[Problem], samples: int | Iterable[int] = 1
    ) -> Iterator[tuple[Problem, T]]:
        """Each problem with its summary, in order. `samples` is one count, or a count for each.

        The work is done as the results are read, so the policy must stay open until then.
        """
        counts = repeat(samples) if isinstance(samples, int) else samples
        totals: Counter[str] = Counter()
        with ExitStack() as stack:
            file = None
            if self.cache:
                path = self.cache.file(self.policy.engine.path)
                file = stack.enter_context(closing(CacheFile(path)))
            asked = zip(problems, counts, strict=False)
            jobs = Spool(self.policy.scratch(), (self._job(*each, file) for each in asked))
            fresh = stack.enter_context(closing(self._fresh(jobs, file)))
            for job in jobs:
                entry = job.known or next(fresh)
                totals.update(samples=job.samples, cut_off=entry["cut_off"])
                yield job.problem, entry["summary"]
        if self.section:
            limit = self.decoding.max_tokens
            warn_of_cut_off(totals["cut_off"], totals["samples"], self.section, limit)

    @property
    def _sampling(self) -> Sampling:
        return sampling_of(self.decoding, self.seed)

    def _job(self, problem: Problem, samples: int, file: CacheFile | None) -> _Job:
        if not (self.cache and file and samples):
            return _Job(problem, samples, None, None)
        messages = *self.examples, *self.as_asked(problem).messages
        prompt = self.policy.renderer.request(messages).prompt
        sampling = self._sampling.effective().key
        key = self.cache.key(problem, sampling, prompt, samples, self.lenient)
        if known := file.read(key) if key else None:
            self.policy.engine.count_reused(known["turns"])
        return _Job(problem, samples, key, known)

    def _fresh(self, jobs: Spool[_Job], file: CacheFile | None) -> Generator[dict[str, Any]]:
        """The entries of the jobs that are not known, in order."""
        sizes = {
            place: (job.samples, sum(len(each.content) for each in job.problem.messages))
            for place, job in enumerate(jobs)
            if not job.known
        }
        done, total = 0, sum(samples for samples, _ in sizes.values())
        shots = sum(len(each.content) for each in self.examples)

        def share(place: int) -> float:
            samples, characters = sizes[place]
            prompt = (shots + characters) / PROMPT_CHARACTERS_PER_EPISODE
            return max(samples, prompt) / self.policy.episodes_at_once

        for places in batches(sizes, share):
            with progress("sampling", total) as advance:
                advance(done)
                sampled = self._sampled(map(jobs.__getitem__, places), advance)
            done += len(sampled)
            verdicts = self._verdicts(map(jobs.__getitem__, places), sampled)
            trajectories = zip(sampled, verdicts, strict=True)
            for job in map(jobs.__getitem__, places):
                group = [
                    replace(each, problem=job.problem).with_verdict(verdict)
                    for each, verdict in islice(trajectories, job.samples)
                ]
                entry = self._entry(group)
                # A grader's failure, or an endpoint's refusal, may not happen again.
                if file and job.key and not any(each.verdict.failed for each in group):
                    file.write(job.key, entry)
                yield entry

    def _sampled(self, jobs: Iterable[_Job], advance: Callable[[int], None]) -> Spool[Any]:
        """The jobs' trajectories, in order. Their problems have only what the policy is shown."""
        episodes, take_turns = [], False
        for problem, samples, *_ in jobs:
            # The tests of a program, or a worked solution, can be far longer than the question.
            bare = replace(self.as_asked(problem), answer="", solution=None, extra={})
            shown = problem if problem.is_episode else bare
            episodes += [Episode(shown, index, self.examples) for index in range(samples)]
            take_turns |= self.judge_apart and self.graders.loads_a_judge(problem)
        if self.judge_apart:
            self.graders.close_judges()
        sampled: Spool[Any] = Spool(self.policy.scratch(), repeat(None, len(episodes)))
        engine, renderer = self.policy.engine, self.policy.renderer
        finishing = finishing_episodes(engine, renderer, episodes, self._sampling, self.graders)
        with closing(finishing):
            for place, trajectory in finishing:
                sampled[place] = trajectory
                advance(1)
        if take_turns:
            engine.close()
        return sampled

    def _verdicts(self, jobs: Iterable[_Job], sampled: Iterable[Trajectory]) -> Iterator[Verdict]:
        """Only the text is held for grading, since token ids take ten times the memory."""
        problems = (job.problem for job in jobs for _ in range(job.samples))
        answers = zip(problems, map(to_grade, sampled), strict=True)
        for batch in batches(answers, _share_of_grading):
            yield from verdicts_on(batch, self.graders, lenient=self.lenient)

    def _entry(self, group: list[Trajectory]) -> dict[str, Any]:
        # An episode also ends in "length" at the end of the context, or after too many tool calls.
        limit = self.decoding.max_tokens
        return {
            "summary": self.summarize(group),
            "cut_off": sum(each.finish == "length" and each.length >= limit for each in group),
            "turns": sum(len(each.turns) for each in group),
        }


def _share_of_grading(answer: tuple[Problem, str | Verdict]) -> float:
    problem, text = answer
    characters = len(problem.question) + len(problem.solution or "") + len(str(text))
    return max(characters / GRADED_CHARACTERS, 1 / GRADED_SAMPLES)
