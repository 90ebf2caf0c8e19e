"""The `code` grader: the response's program runs against the problem's tests, in a sandbox."""

import marshal
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from nightschool.config.graders import Sandbox
from nightschool.config.stages.data import Source
from nightschool.core.text import excerpt
from nightschool.grading.code.blind_answers import BLIND_PROGRAMS
from nightschool.grading.code.boundary import crossing_fault
from nightschool.grading.code.harness import (
    codec,
    guards,
    link,
    program,
    proxies,
    runner,
    surroundings,
    values,
)
from nightschool.grading.code.plan import plan_tests
from nightschool.grading.code.test_cases import PYTHON, Case, cases_in
from nightschool.grading.extract.code_blocks import BlockGrader, fenced, last_block
from nightschool.grading.sandbox.run import Run, require_sandbox, run_pair, run_python
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning

_HARNESS = (values, proxies, codec, link, surroundings, guards, program, runner)
_ROLES = (runner.run_tests, program.serve_program)
_CODE_LINE = re.compile(r"^(?:(?:def|class|import|from) \w| *(?:return\b|print\())", re.MULTILINE)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_CANNOT_RUN = re.compile(r"ModuleNotFoundError|SyntaxError")


class CodeGrader(BlockGrader):
    """Runs the response's Python program against the tests that are the problem's answer.

    The problem's `extra` may hold the `sandbox` settings, and a `stub` of code that the question
    asks to complete.
    """

    languages = PYTHON
    parallel = True
    runs_code = True
    references_are_answers = False
    blind_answers = BLIND_PROGRAMS

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        # Cached, since evaluation grades each response twice and rollouts repeat each other.
        self._first_failure = lru_cache(maxsize=8192)(_first_failure)

    def judge(self, problem: Problem, code: str) -> tuple[float, str]:
        failure = self._failure(problem, code)
        return (0.0, failure) if failure else (1.0, "passes the tests")

    def read_prose(self, text: str) -> str | None:
        return text.strip("\n").rstrip() if _CODE_LINE.search(text) else None

    def reference_fault(self, problem: Problem) -> str | None:
        """Why the tests are unusable, if they pass an empty program or fail the given solution."""
        idle = self._failure(problem, "")
        if idle is None:
            return "the tests pass an empty program"
        if _CANNOT_RUN.match(idle):
            return f"the tests cannot run: {idle}"
        failure = self._solution_failure(problem)
        # A solution that passes shows that the tests work, whatever they do.
        is_proven = _reference_program(problem) and not failure
        if not (is_proven or cases_in(problem.answer)) and (
            fault := crossing_fault(problem.answer)
        ):
            return f"the tests cannot run apart from the program: {fault}"
        return failure and f"the solution fails its tests: {failure}"

    def same_answer(self, problem: Problem, other: str) -> bool:
        """The tests `other` agree with the problem's own, unless its solution fails them."""
        return not self._solution_failure(replace(problem, answer=other))

    def as_response(self, problem: Problem, solution: str) -> str:
        return solution if last_block(solution, PYTHON) else fenced(solution, "python")

    def right_answer(self, problem: Problem) -> str:
        return _reference_program(problem)

    def _solution_failure(self, problem: Problem) -> str | None:
        code = _reference_program(problem)
        return self._failure(problem, code) if code else None

    def _failure(self, problem: Problem, code: str) -> str | None:
        sandbox = Sandbox.model_validate(problem.extra.get("sandbox", {}))
        stub, solution = problem.extra.get("stub", ""), _reference_program(problem)
        return self._first_failure(code, problem.answer, stub, solution, sandbox)


def check_sandbox(sources: Iterable[Source]) -> None:
    """Fail now if a source's programs need a sandbox that this machine lacks."""
    if any(source.grader == "code" and not source.code.unsafe_no_sandbox for source in sources):
        require_sandbox()


def _reference_program(problem: Problem) -> str:
    block = last_block(split_reasoning(problem.solution or "")[1], PYTHON)
    return block.code if block else ""


def _first_failure(code: str, tests: str, stub: str, solution: str, sandbox: Sandbox) -> str | None:
    is_body = stub and code.startswith((" ", "\t"))
    before, code = ("", f"{stub}\n{code}") if is_body else (stub, code)
    if cases := cases_in(tests):
        for number, case in enumerate(cases, 1):
            if failure := _case_failure(code, case, sandbox):
                return f"{failure}, in case {number} of {len(cases)}"
        return None
    try:
        job = marshal.dumps((before, code, plan_tests(tests, stub, solution)))
    except ValueError as error:
        return f"SyntaxError: the tests are {error}"
    run = run_pair(_ROLES, _HARNESS, job, sandbox)
    if run.status == runner.PASSED and not run.excess:
        return None
    return _complaint(run) or link.EXITED


def _case_failure(code: str, case: Case, sandbox: Sandbox) -> str | None:
    """Run one input-output case. The expected output never enters the sandbox."""
    run = run_python(code, case.input.encode(errors="replace"), sandbox)
    if run.excess or run.status:
        return _complaint(run) or f"the program ended with status {run.status}"
    return None if _lines(run.stdout) == _lines(case.output) else "a different output"


def _complaint(run: Run) -> str:
    """Why the run failed, in one line that is safe to print and the same on every run."""
    if run.excess:
        return f"the program {run.excess}"
    last_line = _ADDRESS.sub("", run.stderr.strip().rpartition("\n")[2])
    return excerpt(last_line, 200)


def _lines(output: str) -> list[str]:
    return [line.rstrip() for line in output.rstrip().split("\n")]
