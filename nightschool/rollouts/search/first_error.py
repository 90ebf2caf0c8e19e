"""Finding a wrong response's first wrong step, by bisection over completions of its prefixes.

A prefix is good if any completion of it is right, as in Math-Shepherd. Every step after a bad one
is taken to be bad too, so a response takes log2(steps) rounds, as in OmegaPRM.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from nightschool.config.stages.sampling import Steps
from nightschool.core.batches import batches
from nightschool.core.console import progress
from nightschool.engines.cache import CachedEngine
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.types.sampling import Request, Sampling, Tokens
from nightschool.types.steps import step_ends
from nightschool.types.trajectory import Trajectory

SAMPLES_AT_ONCE = 2048


@dataclass
class FirstError:
    """The first `good` steps can still lead to a right answer, and the first `bad` cannot."""

    wrong: Trajectory
    ends: Sequence[int]
    good: int
    bad: int
    right: Tokens
    """A right response that starts with the good steps."""

    def prefix(self, steps: int) -> Tokens:
        return self.wrong.tokens[: self.ends[steps - 1] if steps else 0]

    @property
    def labels(self) -> tuple[bool | None, ...]:
        """A step has no label only if the grader could not decide its completions."""
        unknown = self.bad - self.good - 1
        return (True,) * self.good + (None,) * unknown + (False,) * (len(self.ends) - self.bad + 1)


@dataclass(frozen=True)
class Bisection:
    engine: CachedEngine[Request]
    chat: ChatFormat
    graders: Graders
    sampling: Sampling
    settings: Steps
    judge_apart: bool = False
    """Whether the policy and a local judge take turns in memory, as in `Rollouts`."""

    def run(
        self, groups: Iterable[Sequence[Trajectory]]
    ) -> Iterator[tuple[Sequence[Trajectory], list[FirstError]]]:
        """Each group of graded samples, with the first error of each distinct wrong one.

        A group without a right sample has none, since even its empty prefix seems bad.
        """
        for batch in batches(groups, lambda group: len(group) / SAMPLES_AT_ONCE):
            errors = [list(self._known(group)) for group in batch]
            open_ = [each for own in errors for each in own]
            while open_ := [each for each in open_ if each.bad - each.good > 1]:
                open_ = self._halve(open_)
            yield from zip(batch, errors, strict=True)

    def _known(self, group: Sequence[Trajectory]) -> Iterator[FirstError]:
        """What needs no sampling: the steps that a right sample starts with too are good."""
        ended = {each.tokens: each for each in group if each.finish == "stop"}.values()
        right = [each.tokens for each in ended if each.verdict.correct]
        for each in ended:
            if right and not (each.verdict.correct or each.verdict.failed):
                ends = step_ends(each.tokens, self.chat.response, self.settings.separator)
                shared = {r: sum(r[:end] == each.tokens[:end] for end in ends[:-1]) for r in right}
                nearest = max(shared, key=shared.__getitem__)
                yield FirstError(each, ends, shared[nearest], len(ends), nearest)

    def _halve(self, errors: Sequence[FirstError]) -> list[FirstError]:
        """Probe each one's middle prefix, and give back those whose probe the grader decided."""
        count, middles = self.settings.completions, [(e.good + e.bad) // 2 for e in errors]
        episodes = [
            Episode(each.wrong.problem, index, prefix=each.prefix(middle))
            for each, middle in zip(errors, middles, strict=True)
            for index in range(count)
        ]
        judged = (self.graders.loads_a_judge(each.wrong.problem) for each in errors)
        if take_turns := self.judge_apart and any(judged):
            self.graders.close_judges()
        with progress("completing steps", len(episodes)) as advance:
            renderer = TokenRenderer(self.chat)
            drawn = run_episodes(
                self.engine, renderer, episodes, self.sampling, on_finish=lambda: advance(1)
            )
        if take_turns:
            self.engine.close()
        # A completion that is cut off is wrong, whatever it says.
        whole = [
            e.prefix + t.tokens if t.finish == "stop" else ()
            for e, t in zip(episodes, drawn, strict=True)
        ]
        texts = (self.chat.response(tokens) if tokens else "" for tokens in whole)
        verdicts = self.graders.grade_all([each.problem for each in episodes], texts)
        results, decided = zip(whole, verdicts, strict=True), []
        for each, middle in zip(errors, middles, strict=True):
            probe = list(islice(results, count))
            if right := [tokens for tokens, verdict in probe if tokens and verdict.correct]:
                each.good, each.right = middle, right[0]
            elif any(verdict.failed for _, verdict in probe):
                continue
            else:
                each.bad = middle
            decided.append(each)
        return decided
