"""Columns beside the question and the answer: which join the question, and which must not."""

import json

import pytest

from nightschool.data.formats import reasons

CHAT = [{"role": role, "content": f"Turn {n}"} for n, role in enumerate(["user", "assistant"] * 2)]


@pytest.mark.parametrize(
    ("asked", "other"), [("text", "title"), ("prompt", "story"), ("instruction", "input")]
)
def test_a_column_named_as_the_answer_stays_out_of_the_question(convert, asked, other):
    problem = convert({asked: "Q", other: "Secret"}, grader="none", columns={"answer": other})
    assert (problem.question, problem.answer) == ("Q", "Secret")


def test_a_named_answer_replaces_the_reply_of_a_conversation(convert):
    row = {"messages": CHAT, "edited": "Better."}
    problem = convert(row, grader="none", columns={"answer": "edited"})
    assert (problem.question, problem.answer) == ("Turn 2", "Better.")


def test_a_solution_may_quote_the_question(convert):
    problem = convert({"question": "1+2", "answer": 3}, columns={"solution": "{question}={answer}"})
    assert (problem.question, problem.solution) == ("1+2", "1+2=3")


@pytest.mark.parametrize("part", ["solution", "system"])
def test_a_column_named_as_another_part_stays_out_of_the_question(convert, part):
    row = {"question": "Q", "context": "Add them.", "answer": 3}
    assert convert(row, columns={part: "context"}).question == "Q"


@pytest.mark.parametrize(
    ("row", "question"),
    [
        (
            {"premise": "P", "question": "cause", "choice1": "x", "choice2": "y", "label": 0},
            "premise: P\nquestion: cause",
        ),
        ({"goal": "Q", "sol1": "x", "sol2": "y", "label": 0}, "Q"),
        ({"question": "Q", "opa": "x", "opb": "y", "cop": 0}, "Q"),
        ({"ctx": "Q", "ctx_a": "P", "endings": ["x", "y"], "label": "0"}, "Q"),
        ({"question_stem": "Q", "choices": ["x", "y"], "answerKey": "A"}, "Q"),
    ],
)
def test_a_quiz_is_posed_with_all_its_parts(convert, row, question):
    problem = convert(row)
    assert (problem.question, problem.answer) == (f"{question}\n\nA. x\nB. y", "A")


def test_operands_are_no_options(convert):
    assert convert({"question": "5-3?", "op1": 5, "op2": 3, "answer": 2}).question == "5-3?"


def test_a_ticket_is_its_subject_and_body_and_its_reply_is_no_reasoning(convert):
    row = {"Subject": "S", "Body": "B", "response": "We are sorry.", "Category": "Billing"}
    problem = convert(row, grader="label", columns={"answer": "Category"})
    assert (problem.question, problem.solution) == ("Subject: S\nBody: B", None)
    reasoned = {"text": "T", "response": "It is about billing.", "label": "Billing"}
    assert convert(reasoned, grader="label").solution == "It is about billing."


@pytest.mark.parametrize(
    ("row", "grader", "reason"),
    [
        ({"story": "S", "questions": ["Q1", "Q2"], "answers": ["x", "y"]}, "exact", "NOT_TEXT"),
        ({"question": "Q", "answers": {"text": [], "answer_start": []}}, "exact", "NO_ANSWER"),
        ({"query": "Q", "answers": json.dumps([{"name": "f"}])}, "math", "STRUCTURED"),
        ({"text": "Al ran far", "labels": ["B-PER", "O", "O"]}, "set", "FLAGS"),
        ({"prompt": "Q", "completion": "Rude.", "label": False}, "none", "BAD_EXAMPLE"),
    ],
)
def test_a_row_that_would_teach_something_else_is_set_aside(convert, row, grader, reason):
    assert convert(row, grader=grader) == getattr(reasons, reason)


def test_what_a_label_is_about_is_warned_of(rows):
    notes = rows({"question": "Q", "answer": "x", "label": 1}, grader="label").notes
    assert "the column answer is left out, and may belong" in notes


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Add.", "input": "1, 2", "output": "3", "text": "# Add.\n# 1, 2\n# 3"},
        {"prompt": "Turn 0", "messages": CHAT},
        {"messages": CHAT, "context": "Elsewhere"},
    ],
)
def test_no_warning_offers_a_question_that_holds_the_reply(rows, row):
    assert "columns.question" not in rows(row, grader="none").notes
