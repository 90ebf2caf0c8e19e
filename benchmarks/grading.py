"""How right and how fast is the math grader, beside math-verify alone?

python benchmarks/grading.py [--json]

With NIGHTSCHOOL_DATASETS set, MATH-500 and GSM8K are graded too.
"""

import argparse
import json
import logging
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import math_verify

from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

CASES = Path(__file__).parents[1] / "tests/grading/cases/math_grading.jsonl"
NUMERIC_ANSWERS = 2000
QUESTION = "A shop has 4 crates of 12 bottles and sells 9 of them. How many bottles are left?"
WORKING = "There are 4 crates of 12, so 4 * 12 = 48. Taking away 9 leaves 48 - 9 = 39. " * 3
GRADERS = Graders(Path())


class Case(NamedTuple):
    kind: str
    answer: str
    response: str
    correct: bool
    question: str = ""


def nightschool(case: Case) -> bool:
    return GRADERS.grade(Problem(case.question, case.answer), case.response).correct


def math_verify_alone(case: Case) -> bool:
    """Grade with math-verify's defaults. The reference is boxed, or it often fails to parse."""
    reference = math_verify.parse(rf"\boxed{{{case.answer}}}")
    return bool(math_verify.verify(reference, math_verify.parse(case.response)))


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def numeric_cases() -> list[Case]:
    """Cases with distinct answers, to defeat caching. Half are right, half are plain integers."""
    rng = random.Random(0)
    forms = ["{}", "{}", "{}", "{}", "{:,}", r"\${}.00", r"{} \text{{ cm}}", r"\frac{{{}0}}{{10}}"]
    cases = []
    for number in rng.sample(range(1, 100_000), NUMERIC_ANSWERS):
        right = rng.random() < 0.5
        boxed = rng.choice(forms).format(number if right else number + 1)
        response = rf"{WORKING}So $\boxed{{{boxed}}}$."
        cases.append(Case("numeric", str(number), response, right, QUESTION))
    return cases


def public_cases(folder: Path) -> dict[str, list[Case]]:
    math500 = [
        Case("math500", row["answer"], row["solution"], True, row["problem"])
        for row in read_rows(folder / "math500" / "test.jsonl")
    ]
    gsm8k = []
    for path in sorted(folder.glob("gsm8k/*.jsonl")):
        for row in read_rows(path):
            work, _, answer = row["answer"].rpartition("#### ")
            response = rf"{work}\boxed{{{answer.replace(',', '')}}}"
            gsm8k.append(Case("gsm8k", answer, response, True, row["question"]))
    return {"math500": math500, "gsm8k": gsm8k}


def measure(grader: Callable[[Case], bool], cases: Sequence[Case]) -> dict[str, Any]:
    seconds, misses = [], []
    for case in cases:
        started = time.perf_counter()
        verdict = grader(case)
        seconds.append(time.perf_counter() - started)
        if verdict != case.correct:
            misses.append(case)
    return {
        "cases": len(cases),
        "right": len(cases) - len(misses),
        "wrongly_accepted": sum(not case.correct for case in misses),
        "wrongly_rejected": sum(case.correct for case in misses),
        "misses_by_kind": dict(Counter(case.kind for case in misses)),
        "per_second": round(len(cases) / sum(seconds), 1),
        "slowest_seconds": round(max(seconds), 4),
    }


def reference_check_microseconds() -> float:
    problems = [Problem("", str(number)) for number in range(100_000)]
    started = time.perf_counter()
    for problem in problems:
        GRADERS.reference_fault(problem)
    return round((time.perf_counter() - started) / len(problems) * 1e6, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    logging.getLogger("math_verify").setLevel(logging.ERROR)

    # The labelled cases come first, so that their slowest time includes starting the worker.
    suites = {"labelled": [Case(**row) for row in read_rows(CASES)], "numeric": numeric_cases()}
    if folder := os.environ.get("NIGHTSCHOOL_DATASETS"):
        suites |= public_cases(Path(folder))
    results = {
        name: {
            grader.__name__: measure(grader, cases) for grader in (nightschool, math_verify_alone)
        }
        for name, cases in suites.items()
    }
    ours, theirs = (result["per_second"] for result in results["numeric"].values())
    summary = {
        "numeric_speedup": round(ours / theirs, 1),
        "reference_check_microseconds": reference_check_microseconds(),
    }

    if as_json:
        print(json.dumps({"suites": results, **summary}, indent=2))
        return
    for name, by_grader in results.items():
        for grader, result in by_grader.items():
            print(
                f"{name:9} {grader:18} {result['right']:5} of {result['cases']:5} right"
                f" {result['per_second']:9,.0f}/s  slowest {result['slowest_seconds']:.3f} s"
            )
    for name, value in summary.items():
        print(f"{name.replace('_', ' ')}: {value}")


if __name__ == "__main__":
    main()
