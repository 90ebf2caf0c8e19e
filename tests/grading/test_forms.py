"""The answer's form decides how an answer is found, and how a worked solution ends."""

from dataclasses import replace
from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.rollouts.rejection_sampling import worked_solutions
from nightschool.types.problem import ANSWER_FORMATS, Problem

graders = Graders(Path())
LINE, TAGS, SENTENCE = "Answer: {answer}", "<a>{answer}</a>", "It is {answer}."
EXTRA = {"choices": ["Rome", "Oslo", "Bern"], "labels": ["yes", "no"]}
ANSWERS = {
    "math": ("3.5", "4"),
    "choice": ("B", "C"),
    "exact": ("St. Louis", "Paris"),
    "label": ("yes", "no"),
    "set": ('["a", "b"]', '["a"]'),
    "json": ('{"a": [1]}', '{"a": [2]}'),
    "ranking": ('["a", "b"]', '["b", "a"]'),
}


def posed(grader, *forms):
    extra = EXTRA | ({ANSWER_FORMATS: list(forms)} if forms else {})
    return Problem("Which one?", ANSWERS[grader][0], grader=grader, extra=extra)


def written(form, answer):
    return {"boxed": "\\boxed{{answer}}", "plain": "{answer}"}.get(form, form).replace(
        "{answer}", answer
    )


@pytest.mark.parametrize("form", ["boxed", "plain", LINE, TAGS, SENTENCE])
@pytest.mark.parametrize("grader", ANSWERS)
def test_every_grader_reads_and_writes_every_form(grader, form):
    problem = posed(grader, form)
    right, wrong = (written(form, answer) for answer in ANSWERS[grader])
    assert graders.reference_fault(problem) is None
    assert graders.same_answer(problem, f" {problem.answer} ")
    assert not graders.same_answer(problem, ANSWERS[grader][1])
    assert graders[grader].answer_forms(problem, problem.answer) == [right]
    for lenient in (False, True):
        assert graders.grade(problem, f"<think>{wrong}</think>\n{right}\n", lenient=lenient).correct
        for response in (wrong, f"<think>{right}</think>{wrong}", f"<think>{right}", ""):
            assert not graders.grade(problem, response, lenient=lenient).correct
    for hedge in (f"{right} or {wrong}", f"{wrong} or {right}"):
        assert not graders.grade(problem, hedge).correct
    assert graders.grade(problem, graders.as_response(problem, "Look.\nThen decide.")).correct


@pytest.mark.parametrize(
    ("form", "response", "strict", "lenient"),
    [
        ("plain", "7/2", True, True),
        ("plain", "So it comes to 3.5", False, True),
        ("plain", "\\boxed{3.5}", False, True),
        ("plain", "3.5\n4", False, False),
        ("plain", "3.5, 4", False, False),
        (LINE, "Halve 7.\nAnswer: 3.5\nI hope that helps.", True, True),
        (LINE, "**Answer:** 3.5", True, True),
        (LINE, "**Answer: 3.5**", True, True),
        (LINE, "Answer:\n$3.5$.", True, True),
        (LINE, "Answer: 4\nNo, I misread it.\nAnswer: 3.5", True, True),
        (LINE, "Answer: 3.5\nNo, I misread it.\nAnswer: 4", False, False),
        (LINE, "Answer: 4\nAnswer: 3.5", False, False),
        (LINE, "1. Answer: 4\n2. Answer: 3.5", False, False),
        (LINE, "Answer: 3.5\nor perhaps 4", False, False),
        (LINE, "\\boxed{3.5}\nAnswer: 4", False, False),
        (LINE, "\\boxed{3.5}", False, True),
        (LINE, "3.5", False, True),
        (TAGS, "I use <a> tags. <a>\n3.5\n</a> Bye.", True, True),
        (TAGS, "<a>4</a>\n<a>3.5</a>", False, False),
        (TAGS, "<a>3.5", False, True),
        ("**{answer}**", "So **3.5** it is.", True, True),
    ],
)
def test_strict_grading_keeps_to_the_form(form, response, strict, lenient):
    problem = posed("math", form)
    assert graders.grade(problem, response).correct == strict
    assert graders.grade(problem, response, lenient=True).correct == lenient


@pytest.mark.parametrize(
    ("response", "correct"),
    [("B) Oslo", True), ("Oslo", True), ("B\nC", False), ("B. Maybe C", False), ("B: A C", False)],
)
def test_a_plain_choice_names_one_option(response, correct):
    assert graders.grade(posed("choice", "plain"), response).correct == correct


@pytest.mark.parametrize(
    ("response", "extracted"),
    [
        ("Answer: 3.5", "3.5"),
        ("So \\boxed{3.5}.", "3.5"),
        ("Answer: \\boxed{3.5}", "3.5"),
        ("\\boxed{3.5}\nAnswer: 4", "4"),
        ("Answer: 3.5\nSo \\boxed{4}", "4"),
        ("3.5", None),
    ],
)
def test_of_several_forms_the_last_used_counts(response, extracted):
    assert graders.grade(posed("math", "boxed", LINE), response).extracted == extracted


@pytest.mark.parametrize(
    ("form", "solution", "trace"),
    [
        (LINE, "Halve 7.", "Halve 7.\nAnswer: 3.5"),
        (LINE, "It is \\boxed{7/2}.", "It is 7/2.\nAnswer: 7/2"),
        (LINE, "Halve 7.\nAnswer: 3.5", "Halve 7.\nAnswer: 3.5"),
        (LINE, "Halve 7.\nAnswer: 4", None),
        (LINE, "It is \\boxed{4}.", None),
        ("plain", "3.5", "3.5"),
        ("plain", "Halve 7.", "<think>\nHalve 7.\n</think>\n\n3.5"),
        ("plain", "<think>Halve.</think>3.5", "<think>Halve.</think>3.5"),
        ("plain", "<think>Hm.</think>So \\boxed{3.5}", "<think>\nHm.\nSo 3.5\n</think>\n\n3.5"),
        ("plain", "It is \\boxed{4}.", None),
    ],
)
def test_a_worked_solution_takes_the_form_and_a_wrong_one_is_refused(form, solution, trace):
    problem = replace(posed("math", form), solution=solution)
    made = worked_solutions([problem], graders)[problem]
    assert (made and made.response) == trace


@pytest.mark.parametrize(
    ("grader", "forms", "target"),
    [
        ("math", (), None),
        ("math", (LINE,), None),
        ("math", ("plain",), "3.5"),
        ("choice", ("plain",), "B"),
        ("label", (), "\\boxed{yes}"),
        ("label", (LINE, "boxed"), "Answer: yes"),
        ("json", ("plain",), '{"a": [1]}'),
    ],
)
def test_when_a_reference_is_its_own_target(grader, forms, target):
    assert graders[grader].bare_response(posed(grader, *forms)) == target


def test_a_reference_that_the_form_cannot_hold_is_a_fault():
    problem = replace(posed("exact", LINE), answer="two\nlines")
    assert (
        graders.reference_fault(problem) == f"the reference cannot be written in the form `{LINE}`"
    )


@pytest.mark.parametrize("form", ["plain", LINE])
@pytest.mark.parametrize("grader", ["label", "set", "json", "ranking"])
def test_a_huge_or_deep_reply_is_only_wrong(grader, form):
    for text in ("[" * 5000, '{"a":' * 5000, "[" * 900 + "]" * 900, "9" * 5000, "x" * 100_001):
        assert graders.grade(posed(grader, form), written(form, text), lenient=True).score == 0
