"""The `reasoning_gym` grader: an answer is right if its generator's own scorer says so."""

import base64
import inspect
import platform
from pathlib import Path

from nightschool.config.graders import Sandbox
from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.grading.extract.answer_grader import AnswerGrader
from nightschool.grading.reasoning_gym import scorer
from nightschool.grading.sandbox.seccomp import system_call_filter
from nightschool.grading.sandbox.session import Session
from nightschool.types.problem import GENERATED, MANY_ANSWERS, Problem
from nightschool.types.verdict import NO_REFERENCE, UndecidedError, Verdict

_LIMITS = Sandbox(megabytes=4096)
_IMPORT_SECONDS = 120.0
_LIFETIME_SECONDS = 10.0**6


class ReasoningGymGrader(AnswerGrader):
    """A problem's `extra` has the generator's name and options, and its entry for the scorer."""

    references_are_answers = False

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        source = inspect.getsource(scorer)
        self._session = Session(source, _LIMITS, _LIFETIME_SECONDS, for_libraries=True)

    def judge(self, problem: Problem, answer: str) -> Verdict:
        if GENERATED not in problem.extra:
            return Verdict(0.0, answer, NO_REFERENCE)
        steps = base64.b64encode(system_call_filter(platform.machine())).decode()
        request = {**problem.extra[GENERATED], "filter": steps}
        try:
            if not self._session.is_running:
                self._start(request)
            output, stopped = self._session.ask(request | {"answer": answer})
        except UndecidedError as error:
            return Verdict(0.0, answer, str(error), failed=True)
        if stopped:
            return Verdict(0.0, answer, f"its scorer {stopped}")
        try:
            score = min(max(0.0, float(output)), 1.0)
        except ValueError:
            return Verdict(0.0, answer, "its scorer could not read it")
        return Verdict(score, answer, f"its scorer gives it {score:.2g}")

    def read_prose(self, problem: Problem, text: str) -> str | None:
        return text.strip().rpartition("\n")[2].strip() or None

    def reference_fault(self, problem: Problem) -> str | None:
        return None if problem.answer == MANY_ANSWERS else self.form_fault(problem, problem.answer)

    def same_answer(self, problem: Problem, other: str) -> bool:
        return self.judge(problem, other).correct

    def close(self) -> None:
        self._session.close()

    def _start(self, request: dict[str, object]) -> None:
        """Import the library, which takes longer than an answer may."""
        output, stopped = self._session.ask(request | {"answer": None}, _IMPORT_SECONDS)
        if stopped:
            cause = excerpt(output.strip().rpartition("\n")[2] or stopped, 200)
            raise InputError(
                f"reasoning-gym does not start in the sandbox: {cause}. Install Nightschool's "
                "`reasoning-gym` extra."
            )
