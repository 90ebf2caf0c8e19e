"""The calculator recipe's problems: simple arithmetic on numbers too large for a small model."""

import random
from pathlib import Path

from nightschool.examples.files import write_problems
from nightschool.examples.word_problems import THINGS

FILES = {"train": 100, "dev": 16, "gate": 100, "test": 64}

PLACES = ("factory", "depot", "market", "museum", "port", "school", "shop", "warehouse")
STORIES = {
    "{a} * {b}": (
        "A {place} has {a} boxes of {b} {things}. How many {things} is that?",
        "A {place} gets {a} {things} a day for {b} days. How many does it get in all?",
    ),
    "{c} + {d}": (
        "A {place} has {c} {things} and gets {d} more. How many does it have now?",
        "One {place} has {c} {things} and another has {d}. How many are there together?",
    ),
    "{c} - {d}": (
        "A {place} has {c} {things} and sells {d}. How many are left?",
        "A {place} has {d} {things} and needs {c}. How many more does it need?",
    ),
    "{ab} // {b}": (
        "A {place} shares {ab} {things} equally among {b} boxes. How many are in each?",
        "A {place} packs {b} {things} to a box. How many boxes do {ab} {things} fill?",
    ),
    "{a} * {b} + {d}": (
        "A {place} has {a} boxes of {b} {things}, and {d} loose ones. How many are there?",
        "A {place} has {d} {things} and buys {a} packs of {b}. How many does it have now?",
    ),
    "{a} * {b} - {d}": (
        "A {place} has {a} boxes of {b} {things} and loses {d} {things}. How many are left?",
        "A {place} makes {a} {things} a day for {b} days and sells {d}. How many are left?",
    ),
}


def large_number_problem(rng: random.Random) -> dict[str, object]:
    a, b = rng.randint(1001, 9999), rng.randint(101, 999)
    c, d = rng.randint(100_001, 999_999), rng.randint(10_001, 99_999)
    values = (a * b, c + d, c - d, a, a * b + d, a * b - d)
    (working, stories), answer = rng.choice(list(zip(STORIES.items(), values, strict=True)))
    words = {"place": rng.choice(PLACES), "things": rng.choice(THINGS)}
    numbers = {"a": a, "b": b, "c": c, "d": d, "ab": a * b}
    return {
        "question": rng.choice(stories).format(**words, **numbers),
        "answer": str(answer),
        "solution": f"<python>{working.format(**numbers)}</python>",
        "tags": [f"{working.count('{') - 1}-step"],
    }


def write_large_numbers(folder: Path) -> None:
    for file, count in FILES.items():
        rng = random.Random(f"large numbers: {file}")
        write_problems(folder, file, (large_number_problem(rng) for _ in range(count)))
