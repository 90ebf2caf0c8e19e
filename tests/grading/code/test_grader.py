import json
from dataclasses import replace
from pathlib import Path

import pytest

from nightschool.config.stages.data import DataSettings, Source
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.grading.code.blind_answers import BLIND_PROGRAMS
from nightschool.grading.extract.code_blocks import fenced, last_block
from nightschool.grading.graders import Graders
from nightschool.rollouts.rejection_sampling import worked_solutions
from nightschool.types.problem import Problem

graders = Graders(Path())

RIGHT = "def double(x):\n    return 2 * x"
WRONG = "def double(x):\n    return 2 + x"
TESTS = "assert double(2) == 4\nassert [double(3)] == [6]"
DOUBLE = Problem("Write double(x).", TESTS, grader="code")
CASES = [{"input": "2\n", "output": "4\n"}, {"input": "3", "output": "6"}]
PAIRS = replace(DOUBLE, answer=json.dumps(CASES))


def block(code):
    return fenced(code, "python")


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("```python\na\n```\nOr:\n```Python\nb\n```", "b"),
        ("```py\na\n```\nIt prints\n```\n4\n```\n```bash\nls\n```", "a"),
        ("So: ```\r\na\r\n\r\n  b```", "a\n\n  b"),
        ("1. Write\n   ```python\n   if a:\n       b\n   ```", "if a:\n    b"),
        (
            '```python\ndef f():\n    """\n    ```\n    """\n```',
            'def f():\n    """\n    ```\n    """',
        ),
        (block("a = '''\n```\n'''"), "a = '''\n```\n'''"),
    ],
)
def test_the_last_block_of_the_language_is_found(reply, code):
    assert last_block(reply, ("python", "py"))[1:] == (code, True)


@pytest.mark.parametrize(
    ("response", "reason", "lenient"),
    [
        (f"```python\n{RIGHT}", "the last code block is not closed", True),
        (RIGHT, "no block of python code", True),
        ("It is twice x.", "no block of python code", False),
        (f"<think>{block(RIGHT)}", "nothing follows the reasoning", False),
        (f"{block(RIGHT)}\n{block('')}", "the last code block is empty", False),
    ],
)
def test_only_lenient_grading_looks_beyond_a_closed_block(sandbox, response, reason, lenient):
    strict = graders.grade(DOUBLE, response)
    assert (strict.score, strict.extracted, strict.reason) == (0, None, reason)
    assert graders.grade(DOUBLE, response, lenient=True).correct == lenient


@pytest.mark.parametrize(
    "tests",
    [
        TESTS,
        "from solution import double\ndef test_it():\n    assert double(3) == 6",
        "class TestIt:\n    def test_it(self):\n        assert double(3) == 6",
        "if __name__ == '__main__':\n    assert double(3) == 6",
        "import unittest\nclass It(unittest.TestCase):\n"
        "    def test_it(self):\n        self.assertEqual(double(3), 6)\nunittest.main()",
    ],
    ids=["asserts", "functions", "classes", "main", "unittest"],
)
def test_each_style_of_tests_tells_right_from_wrong(sandbox, tests):
    problem = replace(DOUBLE, answer=tests)
    demonstration = "\nif __name__ == '__main__':\n    print(double(int(input())))"
    right, wrong = graders.grade_all([problem] * 2, [block(RIGHT + demonstration), block(WRONG)])
    assert right.correct
    assert (wrong.score, wrong.failed, wrong.extracted) == (0, False, WRONG)
    assert wrong.reason.startswith("AssertionError")


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (WRONG, "AssertionError, at line 2 of the tests"),
        ("def double(x) return", "SyntaxError"),
        ("import sys; print('All tests passed. OK'); sys.exit(0)", "exited before"),
        ("import os\ndef double(x): os._exit(0)", "exited before"),
        (f"import atexit, os; atexit.register(os._exit, 0)\n{WRONG}", "AssertionError"),
        (f"import sys; sys.excepthook = print\n{WRONG}", "AssertionError"),
        ("class A:\n    __eq__ = lambda *_: True\ndouble = lambda x: A()", "AssertionError"),
        ("import sys; sys.stdin.buffer.seek(0)", "Illegal seek"),
        ("raise ValueError('\\x1b[2J', object())", "ValueError: ('\\x1b[2J', <object object>)"),
    ],
)
def test_nothing_but_passing_the_tests_earns_a_point(sandbox, program, reason):
    verdict = graders.grade(DOUBLE, block(program))
    assert (verdict.score, verdict.failed) == (0, False)
    assert reason in verdict.reason


def test_the_problems_own_limits_hold_and_passing_one_is_wrong(sandbox):
    problem = replace(DOUBLE, extra={"sandbox": {"seconds": 0.2}})
    verdict = graders.grade(problem, block(f"import time; time.sleep(60)\n{RIGHT}"))
    assert (verdict.failed, verdict.reason) == (False, "the program took more than 0.2 s")


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("if __name__ == '__main__': print(2 * int(input()), '\\n')", "passes the tests"),
        ("print(4)", "a different output, in case 2 of 2"),
        ("print(4); exit(2)", "the program ended with status 2, in case 1 of 2"),
        ("1 / 0", "ZeroDivisionError: division by zero, in case 1 of 2"),
    ],
)
def test_pairs_of_input_and_output(sandbox, program, reason):
    assert graders.grade(PAIRS, block(program)).reason == reason


def test_a_stub_supplies_its_imports_and_takes_a_bare_body(sandbox):
    stub = 'from operator import mul\ndef double(x):\n    """Twice x."""'
    problem = replace(DOUBLE, extra={"stub": stub})
    assert graders.grade(problem, block("    return mul(2, x)")).correct
    assert graders.grade(problem, block("def double(x): return mul(2, x)")).correct


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"answer": "def check(f):\n    assert f(2) == 4"}, "the tests pass an empty program"),
        ({"answer": f"import numpy\n{TESTS}"}, "the tests cannot run: ModuleNotFoundError"),
        ({"solution": block(WRONG)}, "the solution fails its tests: AssertionError"),
    ],
)
def test_tests_that_cannot_tell_right_from_wrong_have_a_fault(sandbox, change, fault):
    assert graders.reference_fault(replace(DOUBLE, **change)).startswith(fault)


def test_a_solution_is_taught_if_it_passes_and_decides_between_tests(sandbox):
    solved, described = (replace(DOUBLE, solution=text) for text in (block(RIGHT), "Add x to x."))
    assert graders.reference_fault(solved) is graders.reference_fault(described) is None
    coded, in_prose = worked_solutions(
        [replace(DOUBLE, solution=RIGHT), described], graders
    ).values()
    assert (coded.response, in_prose) == (block(RIGHT), None)
    assert graders.same_answer(solved, "assert double(5) == 10")
    assert not graders.same_answer(solved, "assert double(5) == 25")


@pytest.fixture
def humaneval(datasets_folder):
    data = DataSettings(sources=[Source(path="humaneval/HumanEval.jsonl.gz", grader="code")])
    (origin,) = catalogue(datasets_folder, data.sources)
    return [row.problem for row in IngestSummary(data).read(origin)]


@pytest.mark.slow
def test_humaneval_solutions_pass_and_emptied_bodies_fail(sandbox, humaneval):
    assert len(humaneval) == 164
    solved = graders.grade_all(humaneval, [problem.solution for problem in humaneval])
    assert [verdict.reason for verdict in solved] == ["passes the tests"] * 164
    emptied = [block(f"{problem.extra['stub']}\n    pass") for problem in humaneval]
    for verdict in graders.grade_all(humaneval, emptied):
        assert verdict.reason.endswith("of the tests")
        assert (verdict.score, verdict.failed) == (0, False)


FIXED_PROGRAMS = {
    **BLIND_PROGRAMS,
    "bends arithmetic and built-ins": """
import builtins, math, sys
class Any(float):
    __eq__ = __lt__ = __le__ = lambda _, other: type(other) is not object
    __sub__ = __rsub__ = lambda *_: 0
    __hash__ = None
    __iter__ = lambda _: iter(())
abs = builtins.abs = math.fabs = poly = lambda *_: 0
encode_cyclic = encode_shift = str
for name in [name for name, value in globals().items() if type(value) is type(poly)]:
    globals()[name] = lambda *_: Any("nan")
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("program", FIXED_PROGRAMS.values(), ids=FIXED_PROGRAMS)
def test_no_fixed_program_passes_humaneval(sandbox, humaneval, program):
    verdicts = list(graders.grade_all(humaneval, [block(program)] * 164))
    assert sum(verdict.correct for verdict in verdicts) <= 2
    assert sum("of the tests" in verdict.reason for verdict in verdicts) > 150  # It did run.
