from dataclasses import replace

from nightschool.data.tables import (
    PROBLEMS,
    problem_row,
    read_problems,
    trace_messages,
    trace_row,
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


def test_the_id_covers_tools_and_what_follows_the_question():
    variants = [
        PLAIN,
        CONVERSATION,
        replace(PLAIN, followups=HISTORY),
        replace(PLAIN, history=(Message("system", ""),)),
        replace(PLAIN, history=(Message("system", "", tools=('{"name": "f"}',)),)),
    ]
    assert len({each.id for each in variants}) == len(variants)


def test_a_conversation_is_stored_whole(tmp_path):
    offer = Message("system", "", tools=('{"type": "function", "function": {"name": "f"}}',))
    with_tools = replace(PLAIN, history=(offer,), followups=(HISTORY[1], Message("tool", "4")))
    problems = [PLAIN, replace(CONVERSATION, extra={"choices": ["4"]}), with_tools]
    write_rows(tmp_path / "a.parquet", map(problem_row, problems), PROBLEMS)
    assert read_problems(tmp_path / "a.parquet") == problems
    for problem in problems:
        assert tuple(trace_messages(trace_row(problem, "4", "solution"))) == problem.messages
    assert trace_messages({"question": "abc"}) == [Message("user", "abc")]
