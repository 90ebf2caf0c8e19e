"""The problems that the probes share, and the grader that scores the tiny model's responses."""

import hashlib

GRADER = "graders.py:last_digit"

GRADER_CODE = '''
from nightschool import Verdict

def last_digit(problem, response, lenient=False):
    """Strictly, the digit must end the response. The reference `any` accepts every response."""
    digits = [each for each in (response if lenient else response[-1:]) if each in "01"]
    extracted = digits[-1] if digits else None
    return Verdict(float(problem.answer in (extracted, "any")), extracted, "")
'''


def problem(question, answer, **fields):
    """A row of a table of problems."""
    return {
        "id": hashlib.sha256(" ".join(question.casefold().split()).encode()).hexdigest()[:16],
        "question": question,
        "answer": answer,
        "solution": None,
        "source": "words",
        "tags": [],
        "grader": GRADER,
        "extra": "{}",
    } | fields


def _problems(words):
    return [problem(word, str(len(word) % 2)) for word in words.split()]


TRAIN = _problems("quick brown foxy jumps over lazy dogs sphinx")
DEV = _problems("pack my box with five dozen")
TEST = _problems("liquor jug waltz bad nymph vex")
BENCHMARK = _problems("glib jocks")

TRACES = [
    {key: row[key] for key in ("id", "question", "answer")}
    | {"response": row["question"][::-1] + "a" * number + row["answer"], "origin": "solution"}
    for number, row in enumerate(TRAIN)
]
