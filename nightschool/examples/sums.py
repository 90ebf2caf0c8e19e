"""The smoke recipe's task: add three digits, one at a time, and keep only the last digit."""

import json
from itertools import product
from pathlib import Path

from nightschool.core.hashing import unit_interval
from nightschool.types.problem import Problem


def digit_sum(a: int, b: int, c: int) -> Problem:
    first, second = (a + b) % 10, (a + b + c) % 10
    solution = f"{a}+{b}={first} {first}+{c}={second} \\boxed{{{second}}}"
    return Problem(f"{a} + {b} + {c}", str(second), solution)


def digit_sums(*, pretraining: bool) -> list[Problem]:
    """The 40% of sums that pretrain the tiny models, or the rest, which are the recipe's data."""
    return [
        digit_sum(*digits)
        for digits in product(range(10), repeat=3)
        if (unit_interval("pretraining", digits) < 0.4) == pretraining
    ]


def write_sums(path: Path) -> None:
    """Two problems in three come with a worked solution, and the rest need the teacher."""
    lines = []
    for problem in digit_sums(pretraining=False):
        row = {"question": problem.question, "answer": problem.answer}
        if problem.solution and unit_interval("solution", problem.id) < 2 / 3:
            row["solution"] = problem.solution
        lines.append(json.dumps(row) + "\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(lines).encode())
