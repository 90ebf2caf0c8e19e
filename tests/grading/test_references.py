"""Problems with several accepted answers or with none, and their part in votes and the audit."""

from itertools import permutations
from json import dumps
from pathlib import Path

import pytest

from nightschool.grading.audit import audit
from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots
from nightschool.types.problem import ACCEPTED, ANSWER_FORMATS, Problem
from nightschool.types.verdict import Verdict

graders = Graders(Path())


def accepting(grader, answer, *others):
    return Problem("Which?", answer, grader=grader, extra={ACCEPTED: list(others)})


def test_the_best_verdict_of_each_problem_comes_in_order():
    salt, pair = accepting("exact", "salt", "NaCl", " "), accepting("set", "a, b, c", "a, d")
    problems = [salt, Problem("?", "2"), salt, pair, salt]
    responses = [f"\\boxed{{{each}}}" for each in ("nacl", "2", "salt or NaCl", "a", "salt")]
    verdicts = list(graders.grade_all(problems, responses))
    assert [each.score for each in verdicts] == [1, 1, 0, 2 / 3, 1]
    assert verdicts == list(map(graders.grade, problems, responses))


def test_a_plug_in_is_asked_about_each_reference(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from nightschool import Verdict\n"
        "def same(problem, reply):\n"
        "    return Verdict(float(reply == problem.answer), reply, '', problem.answer == '?')\n"
    )
    problem, own = accepting("mine.py:same", "a", "?", "b"), Graders(tmp_path)
    assert own.grade(problem, "b") == Verdict(1, "b", "")
    assert own.grade(problem, "c").failed


def test_a_judge_is_asked_about_each_reference():
    def judge(answers):
        return [Verdict(float(problem.answer in reply), reply, "") for problem, reply in answers]

    problems = [accepting("judge", "salt", "NaCl")] * 2
    verdicts = Graders(Path(), judge).grade_all(problems, ["It is NaCl.", "It is sugar."])
    assert [each.score for each in verdicts] == [1, 0]


def test_every_accepted_answer_must_be_usable():
    assert graders.reference_fault(accepting("json", "1", "2")) is None
    assert graders.reference_fault(accepting("json", "1", "two")).startswith(
        "of the accepted answer `two`: the reference is not JSON"
    )


def test_an_accepted_answer_is_no_conflict_and_joins_no_ballots():
    problem = accepting("exact", "salt", "NaCl")
    assert graders.same_answer(problem, "nacl")
    assert ballots(problem, ["sugar", "NaCl", "nacl"], graders) == ["sugar", "NaCl", "NaCl"]


@pytest.mark.parametrize(
    ("grader", "replies"),
    [
        ("label", ["Not sure", "not_sure", "sure", "perhaps"]),
        ("set", ["a, b", '["B", "a"]', "a", '["a"']),
        ("json", ['{"a": 1, "b": 2}', '{"b":2,"a":1.0}', '{"a": true, "b": 2}', "Sorry."]),
        ("ranking", ["a", '["A"]', "a, b", '{"a": 1}']),
    ],
)
def test_equal_values_vote_together_and_an_unreadable_one_abstains(grader, replies):
    extra = {ANSWER_FORMATS: ["plain"], "labels": ["not sure", "sure"]}
    problem = Problem("Which?", "", grader=grader, extra=extra)
    answers = [graders.grade(problem, reply).extracted for reply in replies]
    assert ballots(problem, answers, graders) == [answers[0], answers[0], answers[2], None]
    assert answers[0] != answers[2]


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("forms", [["boxed"], ["plain"], ["boxed", "Answer: {answer}"]])
@pytest.mark.parametrize(
    ("grader", "answers"),
    [
        ("math", ["1", "1", "2", "3"]),
        ("label", ["yes", "yes", "no", "no"]),
        ("set", ['["a"]', '["a"]', '["a", "b"]', "[]"]),
        ("json", ['{"a": 1}', '{"a": 1}', "{}", '{"a": 2}']),
        ("ranking", [dumps(dict(zip("abc", g, strict=True))) for g in permutations([1, 1, 0])]),
    ],
)
def test_the_audit_finds_the_lucky_guess_and_nothing_unearned(grader, answers, forms, lenient):
    extras = [{ANSWER_FORMATS: each, "labels": ["no", "yes"]} for each in (forms, forms[:1])]
    problems = [
        Problem(f"Case {'x' * n}?", answer, grader=grader, extra=extras[n % 2])
        for n, answer in enumerate(answers, start=1)
    ]
    scores = audit(graders, problems, problems, lenient=lenient)
    assert scores["the commonest answer"].accuracy == (1 / 3 if grader == "ranking" else 1 / 2)
    if not lenient:
        assert not any(score.unearned for score in scores.values())


def test_a_demonstration_has_nothing_to_check():
    shown = Problem("Hello?", "<think>Greet.</think>Hello!", grader="none")
    verdict = graders.grade(shown, shown.answer)
    assert (verdict.correct, verdict.failed, verdict.extracted) == (False, False, "Hello!")
    assert graders.reference_fault(shown) is None
    assert graders.reference_fault(Problem("Hello?", "<think>Greet.", grader="none"))
    assert graders.same_answer(shown, "Good day!")
    assert ballots(shown, ["Hello!", "Good day!"], graders) == ["Hello!", "Good day!"]
