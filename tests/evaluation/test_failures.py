"""Grouping wrong answers, by the reasons that the real graders give."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightschool.evaluation import failures
from nightschool.evaluation.failures import group_failures
from nightschool.rollouts.episodes import to_grade
from nightschool.types.problem import Problem

PLUGIN = "plugins/mine.py:grade"


def row(reason, **changes):
    flags = dict.fromkeys(("correct", "truncated", "grader_failed", "prompt_too_long"), False)
    return flags | {"reason": reason, "grader": "math", "answer": "7", "extracted": None} | changes


def counts(rows):
    return {group.reason: group.count for group in group_failures(rows)}


@pytest.mark.parametrize(
    ("grader", "answer", "responses", "reason"),
    [
        ("math", "7", ["8", "9"], "a different number"),
        ("math", "(1, 2)", ["(1, 2, 3)", "(1, 2, 3, 4)"], "a different number of items"),
        ("set", "a, b, c", ["a", "a, b"], "missing items"),
        ("set", "a", ["a, b", "a, b, c"], "extra items"),
        ("set", "a, b", ["a, x", "x, y"], "missing and extra items"),
        ("json", '{"a": 1, "b": 2, "c": 3}', ['{"a": 1}', '{"a": 1, "b": 2}'], "missing values"),
        ("json", '{"a": 1}', ["[1, 2", "[1,, 2]"], "the answer is not JSON"),
        ("json", "{}", ['{"a": 1, "a": 2}', '{"b": 1, "b": 2}'], "the answer has the key … twice"),
        ("ranking", "a, b, c", ["b, a, c", "c, b, a"], "a different ranking"),
    ],
)
def test_a_graders_reasons_lose_their_values(grader, answer, responses, reason, graders):
    problem = Problem("Which?", answer, grader=grader)
    verdicts = [graders.grade(problem, f"\\boxed{{{each}}}") for each in responses]
    assert counts([row(each.reason, grader=grader) for each in verdicts]) == {reason: 2}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("AssertionError: 3 != 4", "AssertionError"),
        ("NameError: name 'x' is not defined, in case 2 of 9", "NameError"),
        ("a different output, in case 1 of 3", "a different output"),
        ("the program took more than 2.5 s", "the program took more than N s"),
        ("no such column: t1.age", "no such column"),
        ('near "FORM": syntax error', "syntax error"),
        ("1,200 rows in place of 3", "a different number of rows"),
        ("the judge fails it on: Is polite | Names 2 causes", "the judge fails it"),
        ("the question's calculation isn't worked out", None),
        ("\x1b[Hhome\nand more", "\\x1b[Hhome"),
        ("", failures.NO_REASON),
    ],
)
def test_what_programs_databases_and_judges_say_is_cut_to_its_kind(text, reason):
    (group,) = group_failures([row(text)])
    assert group.reason == (reason or text)
    assert all(detail.isprintable() for detail, _ in group.details)


def test_what_is_no_fault_of_the_answer_is_kept_apart(trajectory):
    refusal = to_grade(trajectory("", 0, "refused"))
    rows = [
        row("matches the reference", correct=True, truncated=True),
        row(None, correct=None),  # A demonstration.
        row("no answer found", truncated=True),
        row("a different number", truncated=True),
        row("no answer found", truncated=True, prompt_too_long=True),
        row("the comparison took too long", truncated=True, grader_failed=True),
        row(refusal.reason, grader_failed=refusal.failed),
        row("no answer found"),
    ]
    assert {group.reason: group.places for group in group_failures(rows)} == {
        failures.CUT_OFF: [2, 3],
        failures.TOO_LONG: [4],
        failures.GRADER_FAILED: [5],
        failures.REFUSED: [6],
        "no answer found": [7],
    }


def test_a_plug_ins_own_sentences_make_a_few_groups():
    cities = ["Oslo", "New York", "Lima", "Bern", "Rome", "Kyiv", "Riga", "Doha", "Baku", "Apia"]
    rows = [
        *(row(f"wanted {c} but got Ur", grader=PLUGIN, answer=c, extracted="Ur") for c in cities),
        *(row(f"off by {n / 8}", grader=PLUGIN) for n in range(1, 4)),
        *(row(f"never mentions {city}", grader=PLUGIN) for city in cities[:9]),
        row("never ends", grader=PLUGIN, answer="never"),
        row("never ends", grader=PLUGIN, answer="always"),
    ]
    assert list(counts(rows).items()) == [
        ("wanted … but got …", 10),
        ("never mentions …", 9),
        ("off by N", 3),
        ("never ends", 2),
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(max_size=12), st.booleans()), min_size=12, max_size=40))
def test_every_wrong_answer_is_in_one_of_a_few_groups(answers):
    groups = group_failures([row(text, correct=right, grader=PLUGIN) for text, right in answers])
    wrong = [place for place, (_, right) in enumerate(answers) if not right]
    assert sorted(place for group in groups for place in group.places) == wrong
    assert len(groups) <= failures.MOST_GROUPS + 1
    assert all(group.reason.isprintable() for group in groups)
