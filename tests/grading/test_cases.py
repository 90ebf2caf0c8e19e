"""Every line of the model-labelled files in cases/ gets its verdict."""

import json
from pathlib import Path

import pytest

from nightschool.types.problem import Problem


def cases():
    for path in sorted(Path(__file__).with_name("cases").glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            for number, case in enumerate(map(json.loads, lines), start=1):
                yield pytest.param(case, id=f"{path.stem}-{number}-{case['kind']}")


@pytest.mark.parametrize("case", list(cases()))
def test_each_case_gets_its_verdict(case, graders, request):
    grader = case.get("grader", "math")
    if graders[grader].runs_code:
        request.getfixturevalue("sandbox")
    extra = {"choices": case["choices"]} if "choices" in case else {}
    problem = Problem(case.get("question", ""), case["answer"], grader=grader, extra=extra)
    verdict = graders.grade(problem, case["response"], lenient=case.get("lenient", False))
    assert (verdict.correct, verdict.failed) == (case["correct"], False), verdict
