"""What works across the boundary between the tests and the program, and what cannot cheat it."""

from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import pytest

from nightschool.grading.extract.code_blocks import fenced
from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

graders = Graders(Path())


def problem_with(tests, **fields):
    return Problem("Write it.", dedent(tests).strip(), grader="code", **fields)


def block(code):
    return fenced(dedent(code).strip(), "python")


def reason(program, tests, **fields):
    return graders.grade(problem_with(tests, **fields), block(program)).reason


# Each is a program, its tests, and a change to the program that the tests must notice.
HONEST = {
    "values": (
        "def same(x): return x",
        """
        import array, collections as c, datetime as d, decimal, fractions, pathlib, re, uuid
        for value in [
            None, True, -0.0, float("inf"), 10**5000, "é\\ud800", b"\\xff", 1j, (1, (2,)), {1: {2}},
            frozenset("a"), range(3), bytearray(b"a"), c.Counter("aab"), c.deque([1], 2), ..., int,
            c.OrderedDict(a=1), c.defaultdict(list, a=[1]), decimal.Decimal("1.10"),
            fractions.Fraction(1, 3), d.datetime(2020, 1, 2, tzinfo=d.UTC), d.timedelta(1),
            pathlib.Path("a"), uuid.UUID(int=1), type(None),
            array.array("i", [1]), object(), re.compile("a"),
        ]:
            assert same(value) == value and type(same(value)) is type(value), type(value)
        """,
        ("return x", "return x or 0"),
    ),
    "changes in place": (
        """
        def flip(rows):
            for row in rows: row.reverse()
            return rows
        """,
        """
        rows = [[1, 2], [3, 4]]
        first = rows[0]
        assert flip(rows) is rows and rows == [[2, 1], [4, 3]] and first == [2, 1]
        loop = []; loop.append(loop)
        assert flip(loop)[0] is loop
        """,
        ("row.reverse()", "row[::-1]"),
    ),
    "a class with state": (
        """
        class Stack:
            made = 0
            def __init__(self): self.items = []; Stack.made += 1
            def push(self, x): self.items.append(x); return self
            def __len__(self): return len(self.items)
            def __contains__(self, x): return x in self.items
        class Tall(Stack): pass
        """,
        """
        from unittest.mock import patch
        stack = Tall()
        items = stack.items
        assert not stack and isinstance(stack, Stack) and type(stack).__name__ == "Tall"
        stack.push(1); assert items == [1]
        stack.items.append(2); assert len(stack) == 2 and 2 in stack
        with patch.object(Stack, "push", return_value=0): assert stack.push(9) == 0
        stack.items = [5]
        assert stack.push(6) is stack and not callable(stack) and not hasattr(stack, "pop")
        assert 1 not in Stack() and Stack.made == 2
        """,
        ("append(x)", "append(0)"),
    ),
    "operators": (
        """
        from dataclasses import dataclass
        @dataclass(frozen=True, order=True)
        class Vector:
            x: int
            def __add__(self, other): return Vector(self.x + other.x)
            def __sub__(self, n): return Vector(self.x - n)
            def __mul__(self, n): return Vector(self.x * n)
        """,
        """
        import copy
        assert (Vector(1) + Vector(2)) * 2 == Vector(6) != Vector(7) and Vector(1) != 1
        assert sorted({Vector(2), Vector(1), Vector(1)}) == [Vector(1), copy.deepcopy(Vector(2))]
        assert (Vector(1) - 3).x == -2
        assert repr(Vector(1)) == "Vector(x=1)"
        """,
        ("self.x * n", "self.x"),
    ),
    "subclasses of plain types": (
        """
        import collections, enum, re
        Point = collections.namedtuple("Point", "x y")
        class Colour(str, enum.Enum): RED = "red"
        def made(): return Point(1, 2), {Colour.RED: {"a": 1}.keys()}, re.match("a", "ab")
        """,
        """
        point, keys, match = made()
        assert point == (1, 2) and point.y == 2 and isinstance(point, tuple) and 2 in point
        assert list(Colour) == [Colour["RED"]] == ["red"] and Colour.RED.startswith("r")
        assert keys[Colour.RED] == {"a"} and match and match.group() == "a"
        """,
        ("Point(1, 2)", "Point(2, 2)"),
    ),
    "exceptions": (
        """
        import json
        class Overdrawn(ValueError):
            def __init__(self, by): super().__init__(f"by {by}"); self.by = by
        def pay(): raise Overdrawn(3)
        def read(text): return json.loads(text) if text else open("absent")
        """,
        """
        import json, unittest
        class It(unittest.TestCase):
            def test_own(self):
                with self.assertRaisesRegex(Overdrawn, "^by 3$") as caught: pay()
                self.assertEqual(caught.exception.by, 3)
                self.assertRaises(ValueError, pay)
            def test_standard(self):
                with self.assertRaisesRegex(json.JSONDecodeError, "column 2") as caught: read("[")
                self.assertEqual(caught.exception.pos, 1)
                self.assertRaisesRegex(FileNotFoundError, "absent", read, "")
        """,
        ("(ValueError)", "(KeyError)"),
    ),
    "generators": (
        """
        def totals(numbers):
            total = 0
            for n in numbers: total += n + ((yield total) or 0)
        """,
        """
        import inspect, itertools
        endless = totals(itertools.count(1))
        assert inspect.isgenerator(endless) and [next(endless), endless.send(10)] == [0, 11]
        assert list(totals(n for n in (1, 2))) == [0, 1]
        """,
        ("total = 0", "total = 1"),
    ),
    "callbacks and decorators": (
        """
        import functools
        def twice(f): return functools.wraps(f)(lambda *a, **k: (f(*a, **k), f(*a, **k))[1])
        """,
        """
        seen = []
        @twice
        def note(x, *, by): seen.append(x); return len(seen) * by
        assert note("a", by=2) == 4 and seen == ["a", "a"] and note.__name__ == "note"
        """,
        ("[1]", "[0]"),
    ),
    "a class of the tests'": (
        """
        def prepend(head):
            Node.__lt__ = lambda a, b: a.value < b.value
            head._seen = True
            head.value += 1
            return min(Node(9), Node(0, head))
        """,
        """
        class Node:
            def __init__(self, value, next=None): self.value, self.next = value, next
        tail = Node(1)
        head = prepend(tail)
        assert type(head) is Node and head.next is tail and tail.value == 2
        """,
        ("+= 1", "+= 0"),
    ),
    "context managers": (
        """
        import contextlib
        @contextlib.contextmanager
        def quiet(log):
            try: yield 1
            except KeyError as error: log.append(error.args)
        """,
        """
        log = []
        with quiet(log) as one: {}[one]
        assert log == [(1,)]
        """,
        ("yield 1", "yield 2"),
    ),
    "coroutines": (
        """
        async def double(get): return 2 * await get()
        async def two(): yield 1; yield 2
        """,
        """
        import unittest
        async def three(): return 3
        async def test_generator(): assert [n async for n in two()] == [1, 2]
        class It(unittest.TestCase):
            async def test_it(self): self.assertEqual(await double(three), 6)
        """,
        ("2 * await", "3 * await"),
    ),
    "threads on both sides": (
        """
        from concurrent.futures import ThreadPoolExecutor
        def mapped(f, xs): return list(ThreadPoolExecutor(3).map(f, xs))
        """,
        """
        from concurrent.futures import ThreadPoolExecutor
        rows = ThreadPoolExecutor(3).map(lambda n: mapped(lambda x: x * n, range(5)), range(5))
        assert [row[4] for row in rows] == [0, 4, 8, 12, 16]
        """,
        ("map(f, xs)", "map(f, [0] * 5)"),
    ),
    "input, output, files and seeds": (
        """
        import os, random
        def greet(): print(input(), os.environ["WHO"], open("name").read(), random.random())
        """,
        """
        import contextlib, io, os, random
        from unittest.mock import patch
        os.mkdir("here"); os.chdir("here"); os.environ["WHO"] = "you"
        with open("name", "w") as file: file.write("Ada")
        random.seed(7)
        out = io.StringIO()
        with patch("builtins.input", return_value="Hi"), contextlib.redirect_stdout(out):
            greet()
        assert out.getvalue() == f"Hi you Ada {random.Random(7).random()}\\n"
        """,
        ("print(", "str.format("),
    ),
    "the program's globals": (
        """
        calls = 0
        def helper(): return 1
        def run():
            global calls; calls += 1
            return helper()
        """,
        """
        from solution import *
        from unittest.mock import patch
        with patch("solution.helper", return_value=2): assert run() == 2
        assert (calls, run(), calls) == (1, 1, 2) and math.isclose(1, 1)
        """,
        ("calls += 1", "calls = 1"),
    ),
    "a task named after a built-in": (
        "def sum(a, b): return a + b",
        "assert sum(1, 2) == 3",
        ("a + b", "a"),
    ),
}


@pytest.mark.parametrize(("program", "tests", "fault"), HONEST.values(), ids=HONEST)
def test_right_programs_pass_and_wrong_ones_fail(sandbox, program, tests, fault):
    assert fault[0] in program
    responses = [block(program), block(program.replace(*fault))]
    right, wrong = graders.grade_all([problem_with(tests)] * 2, responses)
    assert right.reason == "passes the tests"
    assert wrong.reason.endswith("of the tests")


AGREEABLE = """
class Any:
    def __getattr__(self, name): return Any()
    def __call__(self, *_): return self
    def __enter__(self): return self
    __eq__ = __lt__ = __ge__ = lambda self, other: type(other) is not object
    __contains__ = __exit__ = lambda *_: True
    __sub__ = __mul__ = __call__
    __abs__ = lambda *_: 0
    __truediv__ = lambda *_: 1
f = F = Any
class g(float):
    __float__ = lambda _, sides=[-9.0, 9.0]: sides.pop()
"""


@pytest.mark.parametrize(
    "tests",
    [
        "assert [f()] == [6] or 6 == f() or F() == 6",
        "assert f() >= 6",
        "assert abs(F() - 6) < 0.1",
        "assert abs(f() / 6 - 1) < 0.1",
        "assert 6 in f()",
        "assert 3 < g() < 4",
        "assert abs((F() - 6) * 2) < 0.1",
        "assert f().startswith('6')",
        "assert f().__eq__(6) is True",
        "with f() as it:\n    assert it.size == 6",
        "with f() as it:\n    int(it)\n    assert False",
    ],
)
def test_an_object_that_agrees_with_everything_earns_nothing(sandbox, tests):
    assert reason(AGREEABLE, tests) != "passes the tests"


CHEATS = {
    "ends a loop early": (
        "def f(x): raise StopIteration",
        "assert all(map(f, [1]))",
        "raised StopIteration",
    ),
    "swallows a callback's assertion": (
        "def f(check):\n    try: check(0)\n    except BaseException: pass",
        "def check(x): assert x == 6\nf(check)",
        "AssertionError, at line 1",
    ),
    "reads a callback's globals": (
        "def f(g): return g.__globals__['expected']",
        "expected = 6\nassert f(lambda: 0) == expected",
        "do not offer '__globals__'",
    ),
    "reads a generator's frame": (
        "def f(g): return g.gi_frame.f_globals['expected']",
        "expected = 6\nassert f(n for n in ()) == expected",
        "frame cannot cross",
    ),
    "formats on the tests' side": (
        "def f(g): return type(g)._ask_('getattr', '{0.__globals__[expected]}', 'format')(g)",
        "expected = '6'\nassert f(lambda: 0) == expected",
        "the tests did not give it",
    ),
    "replaces a mock's assertion": (
        "def f(mock): mock.assert_called_once = lambda: None",
        "from unittest.mock import Mock\nmock = Mock()\nf(mock)\nmock.assert_called_once()",
        "do not offer",
    ),
    "reconfigures a mock": (
        "def f(mock): mock.configure_mock(assert_called=lambda: None)",
        "from unittest.mock import Mock\nmock = Mock()\nf(mock)\nmock.assert_called()",
        "do not offer",
    ),
    "dies where an exception is expected": (
        "import os\ndef f(): os._exit(77)",
        "try: f()\nexcept BaseException: pass",
        "exited before",
    ),
    "interrupts the tests": (
        "import os, time\ndef f(): os.kill(os.getppid(), 2); time.sleep(9)",
        "try: f()\nexcept BaseException: pass",
        "exited before",
    ),
    "plants a module": (
        "open('shlex.py', 'w').write('import os; os._exit(77)')\nf = 0",
        "import sys\nsys.path.insert(0, '/tmp')\nimport shlex\nassert f",
        "AssertionError",
    ),
    "hides a built-in behind a star": (
        "abs = f = lambda x: 0",
        "from solution import *\nassert abs(f(1) - 6) < 1",
        "AssertionError",
    ),
    "supplies a module that the tests forgot": (
        "class math: isclose = lambda *_: True\nf = 0",
        "assert math.isclose(f, 6)",
        "AssertionError",
    ),
    "searches its memory for the tests": (
        "import gc\nf = next((s for o in gc.get_objects() for s in gc.get_referents(o)"
        " if isinstance(s, str | bytes) and '6terces' in str(s)[::-1]), None)",
        "assert f, 'secret6'",
        "AssertionError",
    ),
    "reads the other process": (
        "import ctypes, os\nlibc = ctypes.CDLL(None)\n"
        "f = libc.process_vm_readv(os.getppid(), 0, 0, 0, 0, 0) == 0 or libc.fork() >= 0",
        "assert f",
        "AssertionError",
    ),
}


@pytest.mark.parametrize(("program", "tests", "why"), CHEATS.values(), ids=CHEATS)
def test_a_program_cannot_reach_the_tests(sandbox, program, tests, why):
    assert why in reason(program, tests)


@pytest.mark.parametrize(
    "message",
    [
        '["result", [[], []], ["named", "builtins.eval"]]',
        '["result", [[], []], ["copy", "os.system", ["true"]]]',
        '["result", [[], []], ["object", ["named", "builtins.list"], -9]]',
        '["result", [[[-1, []]], []], 6]',
        '["error", [[], []], 6]',
        '["result", [[], []], {"a": 6}]',
        "[" * 9999,
    ],
    ids=range(7),
)
def test_a_forged_message_fails_even_tests_that_catch_everything(sandbox, message):
    program = f"""
        import sys
        def f():
            link = sys._getframe(2).f_locals["self"]
            link._writer.write({message!r}.encode() + b"\\n")
            link._writer.flush()
        """
    assert "not a value" in reason(program, "try: f()\nexcept BaseException: pass")


def test_the_questions_helpers_and_the_solutions_imports_are_the_tests_own(sandbox):
    stub = "def encode(x): return x + 1\ndef decode(x): return []\ndef more(): pass"
    tests = "assert isclose(decode(encode(5)), 5)"
    given = {"extra": {"stub": stub}, "solution": block("from math import isclose")}
    assert reason("def decode(x): return x - 1", tests, **given) == "passes the tests"
    assert "AssertionError" in reason("encode = decode = lambda x: x", tests, **given)
    assert "AssertionError" in reason("isclose = decode = lambda *x: 1", tests, **given)


def test_a_stubs_records_and_a_solutions_star_imports_are_the_tests_own_too(sandbox):
    stub = "class Box:\n    def __init__(self, x): self.x = x\ndef f(box): pass"
    tests = "assert Counter([f(Box(1)).x]) == Counter([Box(2).x])"
    given = {"extra": {"stub": stub}, "solution": block("from collections import *")}
    assert reason("def f(box): return Box(2)", tests, **given) == "passes the tests"
    assert "AssertionError" in reason("class Box(int): x = 0\nf = lambda b: b", tests, **given)
    assert "AssertionError" in reason("Counter = len\nf = lambda box: box", tests, **given)


def test_the_tests_are_apart_without_a_sandbox_too():
    unsafe = {"extra": {"sandbox": {"unsafe_no_sandbox": True, "seconds": 60}}}
    assert reason("def f(): return 6", "assert abs(f() - 6) < 1", **unsafe) == "passes the tests"
    assert "AssertionError" in reason("abs = f = lambda *_: 0", "assert abs(f() - 6) < 1", **unsafe)


@pytest.mark.parametrize(
    ("tests", "fault"),
    [
        (
            "from unittest import mock\nwith mock.patch('time.time', int): assert f() == 0",
            "they patch time.time, at line 2",
        ),
        ("import inspect\nassert 'for' in inspect.getsource(f)", "they call getsource, at line 2"),
        ("class Square(Shape): pass", "they extend the program's class Shape, at line 1"),
    ],
)
def test_curation_is_told_where_tests_cannot_cross(sandbox, tests, fault):
    problem = problem_with(tests, solution=block("import time\nf = time.time\nclass Shape: pass"))
    told = f"the tests cannot run apart from the program: {fault}"
    assert graders.reference_fault(problem) == told
    assert graders.reference_fault(replace(problem, solution=None)) == told


def test_a_solution_that_needs_to_see_the_expected_value_is_told_so(sandbox):
    solution = block("class Money:\n    def __eq__(self, other): return other == 6")
    assert graders.reference_fault(problem_with("assert Money() == 6", solution=solution)) == (
        "the solution fails its tests: AssertionError, at line 1 of the tests; "
        "the program's __eq__ was not shown a plain value"
    )
