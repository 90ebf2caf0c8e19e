"""Rows in the shapes of published data sets, beyond those in cases/."""

import json

import pytest

from nightschool.core.errors import InputError
from nightschool.data.formats import reasons


def quiz(answer, options=("4", "1", "2", "3")):
    return {"question": "How many?", "choices": options, "answer": answer}


@pytest.mark.parametrize(
    ("answers", "letters"), [((0, 2), "AC"), ((4, 2), "DB"), (("0.0", "2.0"), "AC")]
)
def test_a_file_shows_from_which_number_its_positions_start(rows, answers, letters):
    result = rows(quiz(answers[0], list("wxyz")), quiz(answers[1]))
    assert result.answers == list(letters)


def test_positions_that_may_start_anywhere_are_never_taken_for_texts(rows):
    both = quiz(1, list("wxyz")), quiz(2)
    assert rows(*both).set_aside == [(1, reasons.NO_FIRST_CHOICE), (2, reasons.NO_FIRST_CHOICE)]
    assert rows(*both, first_choice=1).answers == ["A", "B"]


def test_a_number_among_the_options_stays_an_open_question(rows):
    assert rows(quiz(4), quiz(2)).pairs == [("How many?", "4"), ("How many?", "2")]
    assert rows({"question": "a+b?", "a": 1, "b": 1, "answer": 2}).pairs == [("a+b?", "2")]


def test_hidden_options_are_refused_under_another_grader(convert):
    assert convert(quiz("B"), grader="exact") == reasons.HIDDEN_CHOICES
    assert convert(quiz(0, list("xy")), grader="label") == reasons.NUMBERED_OPTIONS


def test_options_in_one_text_may_hold_commas(convert):
    row = {"Problem": "Cost?", "options": "a ) 1,200 , b ) rs . 5 , c ) none", "correct": "b"}
    assert convert(row).question == "Cost?\n\nA. 1,200\nB. rs . 5\nC. none"


@pytest.mark.parametrize(
    "cells",
    [
        {"answers": {"text": ["Oslo", "in Oslo", "Oslo"], "answer_start": [3, 0, 3]}},
        {"answers": [{"text": "Oslo", "answer_start": 3}, {"text": "in Oslo", "answer_start": 0}]},
        {"Answer": {"Value": "Oslo", "Aliases": ["in Oslo"], "Type": "WikipediaEntity"}},
        {"answers": "['Oslo' 'in Oslo']"},
    ],
)
@pytest.mark.parametrize("grader", ["math", "exact"])
def test_several_spellings_are_all_accepted(convert, cells, grader):
    problem = convert({"question": "Where?", **cells}, grader=grader)
    assert (problem.answer, problem.extra) == ("Oslo", {"accepted": ["in Oslo"]})


@pytest.mark.parametrize(
    ("answer", "grader", "expected"),
    [
        ("[1, 2]", "math", "[1, 2]"),
        ("['a', 'b']", "exact", "['a', 'b']"),
        ("3 (square feet); 4 (feet)", "math", "3; 4"),
        ("3 (million)", "math", "3 (million)"),
        ("5 (mod 7)", "math", "5 (mod 7)"),
        (["1/2", "0.5"], "math", "1/2"),
        (["x=1", "x=2"], "math", reasons.SEVERAL_NUMBERS),
        ({"value": 47, "numbers": [5, 9]}, "math", reasons.STRUCTURED),
        ("So \\boxed{1/2} or \\boxed{0.5}", "math", "0.5"),
        ("proof", "exact", "proof"),
    ],
)
def test_an_answer_changes_only_where_its_meaning_is_clear(convert, answer, grader, expected):
    outcome = convert({"question": "Q", "answer": answer}, grader=grader)
    assert getattr(outcome, "answer", outcome) == expected


def test_questions_nested_under_their_paragraph_are_each_a_problem(read):
    qas = [
        {"question": f"Q{n}?", "answers": [{"text": f"A{n}", "answer_start": 0}]} for n in (1, 2)
    ]
    file = {"version": "1", "data": [{"title": "T", "paragraphs": [{"context": "C.", "qas": qas}]}]}
    assert read("a.json", json.dumps(file)).pairs == [("C.\n\nQ1?", "A1"), ("C.\n\nQ2?", "A2")]


@pytest.mark.parametrize(
    ("cells", "shown"),
    [
        ({"context": {"title": ["T"], "sentences": [["One.", " Two."]]}}, "T\nOne. Two."),
        (
            {"paragraphs": [{"title": "T", "paragraph_text": "One.", "is_supporting": True}]},
            "T\nOne.",
        ),
        ({"table": [["year", "sales"], [2020, 1.5]]}, "year | sales\n2020 | 1.5"),
    ],
)
def test_structured_context_is_put_before_the_question(convert, cells, shown):
    assert convert({"question": "Q", "answer": 1, **cells}).question == f"{shown}\n\nQ"


def test_an_unread_column_that_the_question_mentions_is_warned_of_with_a_cure(rows):
    row = {"question": "By the report, how many?", "report": "Three.", "level": "2", "answer": 3}
    warning = rows(row).notes.rpartition("\n")[2]
    assert "the column report is left out, and may belong to the question" in warning
    template = json.loads(warning.partition("columns.question to ")[2])
    cured = rows(row, columns={"question": template})
    assert cured.pairs == [("Three.\n\nBy the report, how many?", "3")]
    assert "may belong" not in cured.notes


@pytest.mark.parametrize(
    ("demand", "form"),
    [
        ('Output the final answer after "####".', "#### {answer}"),
        ("Give it in <answer> </answer> tags.", "<answer>{answer}</answer>"),
        ("The last line should be of the following format: 'ANSWER: $X'.", "ANSWER: {answer}"),
    ],
)
def test_a_form_that_the_question_demands_is_accepted(convert, demand, form):
    assert convert({"question": f"Q {demand}", "answer": 1}).extra == {
        "answer_formats": [form, "boxed"]
    }


@pytest.mark.parametrize(
    ("question", "is_added"),
    [("Add two numbers.", True), ("Write add(a, b).", False), ("Define `add` to sum.", False)],
)
def test_a_function_is_named_unless_the_question_names_it(convert, question, is_added):
    problem = convert({"text": question, "test_list": ["assert add(1, 2) == 3"]}, grader="code")
    assert ("The tests call:\n```python\nadd(1, 2)\n```" in problem.question) == is_added
    assert "== 3" not in problem.question


def test_a_table_without_a_header_is_refused_with_a_cure_that_works(read):
    table = "Two, doubled?\t4\nThree, doubled?\t6\n"
    with pytest.raises(InputError, match=r"header: false, columns: \{question: 1, answer: 2\}"):
        read("a.tsv", table)
    result = read("a.tsv", table, header=False, columns={"question": 1, "answer": 2})
    assert result.pairs == [("Two, doubled?", "4"), ("Three, doubled?", "6")]


def test_a_table_that_starts_with_ids_is_not_taken_for_a_quiz(read):
    table = "q1,Which cuts?,saw,ladle,whisk,A\nq2,Which flies?,carp,heron,otter,B\n"
    with pytest.raises(InputError, match=r"any options in columns\.choices"):
        read("a.csv", table)
    result = read(
        "a.csv", table, header=False, columns={"question": 2, "choices": [3, 4, 5], "answer": 6}
    )
    assert result.pairs[1] == ("Which flies?\n\nA. carp\nB. heron\nC. otter", "B")


def test_copies_of_a_question_get_their_distractors_in_one_order(rows):
    cells = {"correct_answer": "w", "distractors": list("abcdef")}
    problems = rows(*({"question": q, **cells} for q in ("Which one?", "which  ONE?"))).problems
    assert problems[0].id == problems[1].id


def test_json_nested_deeply_inside_a_text_costs_only_its_row(rows):
    deep = {"question": "Q", "answer": "[" * 600 + "]" * 600}
    result = rows(deep, {"question": "Q", "answer": [1]}, grader="json")
    assert (result.set_aside, result.answers) == ([(1, reasons.TOO_DEEP)], ["[1]"])
