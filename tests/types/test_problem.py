from dataclasses import replace

import pytest

from nightschool.core.errors import InputError
from nightschool.data.tables import (
    PROBLEMS,
    problem_row,
    read_problems,
    sole_question,
    write_rows,
)
from nightschool.types.message import Message
from nightschool.types.problem import Problem

PLAIN = Problem("abc", "4")
HISTORY = Message("user", "Two and one?"), Message("assistant", "3")
CONVERSATION = replace(PLAIN, history=HISTORY)


def test_one_turn_has_the_id_and_the_row_of_its_question_alone():
    assert PLAIN.messages == (Message("user", "abc"),)
    assert PLAIN.id == "ba7816bf8f01cfea"  # The SHA-256 of "abc".
    assert problem_row(PLAIN)["extra"] == "{}"


def test_the_id_of_a_conversation_covers_every_message_and_role():
    histories = [
        (),
        HISTORY,
        HISTORY[::-1],
        (HISTORY[0], Message("assistant", "5")),
        (HISTORY[0], Message("user", "3")),
    ]
    assert len({replace(PLAIN, history=each).id for each in histories}) == len(histories)
    assert replace(CONVERSATION, question=" ABC").id == CONVERSATION.id
    assert replace(CONVERSATION, question="d").messages == (*HISTORY, Message("user", "d"))


def test_a_conversation_is_stored_whole_or_refused(tmp_path):
    problems = [PLAIN, replace(CONVERSATION, extra={"choices": ["4"]})]
    write_rows(tmp_path / "a.parquet", map(problem_row, problems), PROBLEMS)
    assert read_problems(tmp_path / "a.parquet") == problems
    assert sole_question(PLAIN) == "abc"
    with pytest.raises(InputError, match="is a conversation"):
        sole_question(CONVERSATION)
