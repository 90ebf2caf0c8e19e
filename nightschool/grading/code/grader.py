"""The `code` grader: the response's program runs against the problem's tests, in a sandbox."""

import inspect
import marshal
import re
import secrets
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from nightschool.config.data import Source
from nightschool.config.graders import Sandbox
from nightschool.core.text import excerpt
from nightschool.grading.code import harness
from nightschool.grading.code.test_cases import PYTHON, Case, cases_in
from nightschool.grading.extract.code_blocks import BlockGrader, fenced, last_block
from nightschool.grading.sandbox.run import Run, require_sandbox, run_python
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning

_HARNESS = inspect.getsource(harness)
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
        return failure and f"the solution fails its tests: {failure}"

    def same_answer(self, problem: Problem, other: str) -> bool:
        """The tests `other` agree with the problem's own, unless its solution fails them."""
        return not self._solution_failure(replace(problem, answer=other))

    def as_response(self, problem: Problem, solution: str) -> str:
        return solution if last_block(solution, PYTHON) else fenced(solution, "python")

    def _solution_failure(self, problem: Problem) -> str | None:
        block = last_block(split_reasoning(problem.solution or "")[1], PYTHON)
        return self._failure(problem, block.code) if block else None

    def _failure(self, problem: Problem, program: str) -> str | None:
        sandbox = Sandbox.model_validate(problem.extra.get("sandbox", {}))
        return self._first_failure(problem.extra.get("stub", ""), program, problem.answer, sandbox)


def check_sandbox(sources: Iterable[Source]) -> None:
    """Fail now if a source's programs need a sandbox that this machine lacks."""
    if any(source.grader == "code" and not source.code.unsafe_no_sandbox for source in sources):
        require_sandbox()


def _first_failure(stub: str, program: str, tests: str, sandbox: Sandbox) -> str | None:
    if stub and program.startswith((" ", "\t")):  # Only the body of the function.
        stub, program = "", f"{stub}\n{program}"
    if not (cases := cases_in(tests)):
        return _test_failure(stub, program, tests, sandbox)
    for number, case in enumerate(cases, 1):
        if failure := _case_failure(program, case, sandbox):
            return f"{failure}, in case {number} of {len(cases)}"
    return None


def _test_failure(stub: str, program: str, tests: str, sandbox: Sandbox) -> str | None:
    password = secrets.token_hex(16)
    run = run_python(_HARNESS, marshal.dumps((password, stub, program, tests)), sandbox)
    if run.stderr.endswith(password) and not run.excess:
        return None
    return _complaint(run) or "the program exited before the tests ended"


def _case_failure(program: str, case: Case, sandbox: Sandbox) -> str | None:
    """Run one input-output case. The expected output never enters the sandbox."""
    run = run_python(program, case.input.encode(errors="replace"), sandbox)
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
