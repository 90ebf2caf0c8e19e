import json

import pytest

from nightschool.data.formats import reasons

SERVED = {"model": {"model": "big"}}
PROSE = "#### Causes\nMostly \\boxed{heat}."
CHAT = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": PROSE}]


@pytest.mark.parametrize(
    ("row", "solution"),
    [
        ({"question": "Why?", "reference": PROSE}, None),
        ({"question": "Why?", "answer": PROSE, "solution": "Heat."}, "Heat."),
        ({"instruction": "Why?", "output": PROSE}, PROSE),
        ({"messages": CHAT}, PROSE),
    ],
)
def test_a_judges_reference_is_kept_as_written(row, solution, read):
    (problem,) = read("a.jsonl", json.dumps(row), grader="judge", judge=SERVED).problems
    assert (problem.question, problem.answer, problem.solution) == ("Why?", PROSE, solution)


def test_a_rubric_is_the_rows_criteria_and_the_sources(read):
    table = 'question,rubric\nOne?,"Short\n\nKind"\nTwo?,"[""Has\\na rhyme"", ""True""]"\nThree?,\n'
    judge = SERVED | {"against": "rubric"}
    result = read("a.csv", table, grader="judge", judge=judge)
    assert result.answers == ["Short\nKind", "Has a rhyme\nTrue"]
    assert [reason for _, reason in result.set_aside] == [reasons.NO_REFERENCE]

    judge["criteria"] = ["True"]
    result = read("a.csv", table, grader="judge", judge=judge)
    assert result.answers == ["Short\nKind\nTrue", "Has a rhyme\nTrue", "True"]
    assert read("a.csv", "question\nOne?\n", grader="judge", judge=judge).answers == ["True"]
