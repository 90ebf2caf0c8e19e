"""Deduplication of questions that have other messages around them."""

import pytest

from nightschool.data.curation.conversations import MOST_SYSTEMS
from nightschool.types.message import Message


def system(text):
    return (Message("system", text),)


def turn(question, reply):
    return Message("user", question), Message("assistant", reply)


def reasons(result):
    return [(row["source"], row["reason"]) for row in result.dropped]


def test_one_question_after_different_turns_is_several_problems(curate, row):
    rows = [
        row("And doubled?", 2 * n, role, history=turn(f"Think of {n}.", "Done."))
        for n, role in enumerate(["train", "train", "test"])
    ]
    assert reasons(curate(rows)) == []


def test_a_conversation_is_a_copy_whatever_its_letter_case(curate, row):
    rows = [
        row("And doubled?", 6, "test", history=turn("Think of 3.", "Done.")),
        row("AND DOUBLED?", 6, history=turn("think of 3.", "done.")),
    ]
    assert reasons(curate(rows)) == [("train", "contamination")]


@pytest.mark.parametrize("near_duplicates", [True, False])
def test_another_system_message_does_not_hide_a_test_question(curate, row, near_duplicates):
    rows = [row("What is 2 + 2?", 4, "test"), row("What is 2 + 2?", 4, history=system("Be kind."))]
    assert reasons(curate(rows, near_duplicates=near_duplicates)) == [("train", "contamination")]


def test_one_question_under_two_system_messages_is_trained_on_twice(curate, row):
    rows = [row("What is 2 + 2?", 4, history=system(text)) for text in ("Be kind.", "Be brief.")]
    assert reasons(curate(rows)) == []


def test_a_question_about_its_system_message_is_new_under_each(curate, row):
    roles = ["test", *["train"] * MOST_SYSTEMS]
    rows = [
        row("Is this review positive?", "yes", role, grader="exact", history=system(f"Review {n}"))
        for n, role in enumerate(roles)
    ]
    assert reasons(curate(rows)) == []


def test_an_earlier_turn_must_not_answer_a_held_out_problem(curate, row):
    rows = [
        row("What is 2 + 2?", 4, "test"),
        row("And doubled?", 8, history=(*system("Be kind."), *turn("What is 2 + 2?", "4"))),
    ]
    assert reasons(curate(rows)) == [("train", "contamination")]


def test_the_opening_of_a_held_out_demonstration_is_not_trained_on(curate, row):
    greeting = turn("Hi.", "Hello.")
    rows = [
        row("More?", "No.", "test", grader="none", history=(*greeting, *turn("Tea?", "Yes."))),
        row("Tea?", "Yes.", grader="none", history=greeting, source="opening"),
        row("Milk?", "Yes.", grader="none", history=greeting, source="another"),
    ]
    assert reasons(curate(rows)) == [("opening", "contamination")]
