"""`Graders`: grades each problem with the grader that it names."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from nightschool.config.base import is_plugin
from nightschool.config.endpoint import ServedModel
from nightschool.config.graders import CHOICES
from nightschool.core.errors import InputError, TransientError
from nightschool.core.host import MOST_AT_ONCE
from nightschool.core.text import excerpt
from nightschool.grading.base import BaseGrader
from nightschool.grading.box import BoxGrader
from nightschool.grading.choice import ChoiceGrader
from nightschool.grading.code.grader import CodeGrader
from nightschool.grading.environment import EnvironmentGrader
from nightschool.grading.exact import ExactGrader
from nightschool.grading.json import JsonGrader
from nightschool.grading.judge import PENDING, BatchJudge, JudgeGrader, judging
from nightschool.grading.label import LabelGrader
from nightschool.grading.math.grader import MathGrader
from nightschool.grading.none import NoGrader
from nightschool.grading.plugin import PluginGrader
from nightschool.grading.ranking import RankingGrader
from nightschool.grading.reasoning_gym.grader import ReasoningGymGrader
from nightschool.grading.set import SetGrader
from nightschool.grading.sql.grader import SqlGrader
from nightschool.types.message import Message
from nightschool.types.problem import ACCEPTED, Problem
from nightschool.types.sampling import Sample, Sampling
from nightschool.types.verdict import UndecidedError, Verdict

GRADERS: dict[str, type[BaseGrader]] = {
    "math": MathGrader,
    "choice": ChoiceGrader,
    "exact": ExactGrader,
    "label": LabelGrader,
    "set": SetGrader,
    "json": JsonGrader,
    "ranking": RankingGrader,
    "code": CodeGrader,
    "sql": SqlGrader,
    "judge": JudgeGrader,
    "box": BoxGrader,
    "none": NoGrader,
    "environment": EnvironmentGrader,
    "reasoning_gym": ReasoningGymGrader,
}

Result = TypeVar("Result")


def grader_class(name: str) -> type[BaseGrader]:
    if name in GRADERS:
        return GRADERS[name]
    if is_plugin(name):
        return PluginGrader
    raise InputError(f"There is no grader named {name!r}. Use {CHOICES}.")


def with_each_reference(problem: Problem) -> list[Problem]:
    """The problem once for each answer that it accepts, with that as its only reference."""
    if ACCEPTED not in problem.extra:
        return [problem]
    extra = {key: value for key, value in problem.extra.items() if key != ACCEPTED}
    answers = dict.fromkeys([problem.answer, *filter(str.strip, problem.extra[ACCEPTED])])
    return [replace(problem, answer=answer, extra=extra) for answer in answers]


class Graders:
    """Holds the graders in use, with their plug-ins, worker processes and judge models.

    Each starts when it is first needed, and again if it is needed after `close`. A pickled copy
    starts its own. `open_graders` builds one that can ask judge models.
    """

    def __init__(self, root: Path, judge: BatchJudge | None = None) -> None:
        self.root, self._judge = root, judge
        self._open: dict[str, BaseGrader] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Graders, (self.root, self._judge)

    def __getitem__(self, name: str) -> BaseGrader:
        if name not in self._open:
            self._open[name] = grader_class(name)(self.root)
        return self._open[name]

    def close(self) -> None:
        """Stop the worker processes, and free the judge models' memory."""
        while self._open:
            self._open.popitem()[1].close()
        self.close_judges()

    def close_judges(self) -> None:
        if self._judge:
            self._judge.close()

    def converse(
        self,
        model: str | ServedModel,
        content: str | None,
        conversations: Sequence[tuple[Sequence[Message], int]],
        sampling: Sampling,
    ) -> list[Sample]:
        """A frozen model's next message in each conversation. It is kept open as a judge is."""
        if self._judge is None:
            raise ValueError("These graders can ask no model. Build them with `open_graders`.")
        return self._judge.converse(model, content, conversations, sampling)

    def loads_a_judge(self, problem: Problem) -> bool:
        """Whether grading the problem may put a model into memory. A served judge does not."""
        return self[problem.grader].needs_judge and isinstance(judging(problem).model, str)

    def grade(self, problem: Problem, response: str, *, lenient: bool = False) -> Verdict:
        """Grade one response. Programs and judge models are much faster through `grade_all`."""
        each = with_each_reference(problem)
        verdicts = [self._grade(one, response, lenient=lenient) for one in each]
        return _best(self._judged(each, verdicts))

    def grade_all(
        self, problems: Sequence[Problem], responses: Iterable[str], *, lenient: bool = False
    ) -> Iterator[Verdict]:
        """The verdict on each problem's response, in order. Of several references, the best."""
        groups = [with_each_reference(problem) for problem in problems]
        each = [one for group in groups for one in group]
        repeated = (text for group, text in zip(groups, responses, strict=False) for _ in group)
        verdicts = self._map(partial(self._grade, lenient=lenient), each, repeated)
        if any(self[problem.grader].needs_judge for problem in problems):
            verdicts = iter(self._judged(each, list(verdicts)))
        return (_best(islice(verdicts, len(group))) for group in groups)

    def reference_fault(self, problem: Problem) -> str | None:
        """Why the problem's grader cannot use its reference answer, or None if it can."""
        if problem.is_scored_by_rewards:
            return None
        if not problem.answer.strip():
            return "the reference is empty"
        grader, (first, *others) = self[problem.grader], with_each_reference(problem)
        try:
            faults = (
                f"of the accepted answer `{excerpt(other.answer)}`: {fault}"
                for other in others
                if (fault := grader.reference_fault(other))
            )
            return grader.reference_fault(first) or next(faults, None)
        except UndecidedError as error:  # The machine's fault, for which no problem may be dropped.
            raise TransientError(f"A reference could not be checked: {error}. Run again.") from None

    def reference_faults(self, problems: Sequence[Problem]) -> Iterator[str | None]:
        return self._map(self.reference_fault, problems)

    def same_answer(self, problem: Problem, other: str) -> bool:
        """Whether another reference answer agrees with any of the problem's, under its grader."""
        grader = self[problem.grader]
        return any(
            other == each.answer or grader.same_answer(each, other)
            for each in with_each_reference(problem)
        )

    def as_response(self, problem: Problem, solution: str) -> str:
        """A worked solution in the form that the problem's grader asks for."""
        return self[problem.grader].as_response(problem, solution)

    def _grade(self, problem: Problem, response: str, *, lenient: bool) -> Verdict:
        return self[problem.grader](problem, response, lenient=lenient)

    def _judged(self, problems: Sequence[Problem], verdicts: list[Verdict]) -> list[Verdict]:
        """Replace the pending verdicts by the judge models', which are asked in one batch."""
        pending = {
            place: (problems[place], verdict.extracted or "")
            for place, verdict in enumerate(verdicts)
            if verdict.reason == PENDING
        }
        if not pending:
            return verdicts
        if self._judge is None:
            raise ValueError("These graders have no judge. Build them with `open_graders`.")
        judged = dict(zip(pending, self._judge([*pending.values()]), strict=True))
        return [judged.get(place, verdict) for place, verdict in enumerate(verdicts)]

    def _map(
        self, work: Callable[..., Result], problems: Sequence[Problem], *others: Iterable[str]
    ) -> Iterator[Result]:
        """Like `map`, using threads for the problems whose grader is `parallel`."""
        parallel = {name for name in {each.grader for each in problems} if self[name].parallel}
        if not parallel:
            yield from map(work, problems, *others)
            return
        threads = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_AT_ONCE))
        try:
            results = [
                threads.submit(work, *row).result
                if row[0].grader in parallel
                else partial(work, *row)
                for row in zip(problems, *others, strict=False)
            ]
            yield from (result() for result in results)
        finally:
            threads.shutdown(cancel_futures=True)


def _best(verdicts: Iterable[Verdict]) -> Verdict:
    """An answer is not known to be wrong while one of its comparisons is undecided."""
    return max(verdicts, key=lambda verdict: (verdict.score, verdict.failed))
