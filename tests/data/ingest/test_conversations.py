import json

import pytest

from nightschool.data.formats import reasons
from nightschool.types.message import Message, written_call

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"days": {"max": 7}}}}
OFFER = Message(
    "system", "Be brief.", tools=(json.dumps({"type": "function", "function": WEATHER}),)
)
CALL = written_call("weather", {"days": 2})


def chat(*turns, role="role", content="content"):
    return [{role: speaker, content: text} for speaker, text in turns]


TURNS = ("user", "Hi."), ("assistant", "Hello."), ("user", "Why?"), ("assistant", "Because.")
SHAREGPT = zip(("human", "gpt") * 2, (text for _, text in TURNS), strict=True)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": chat(("system", "Be brief."), *TURNS)},
        {"prompt": "Hi.", "messages": chat(("developer", "Be brief."), *TURNS)},
        {"system": "Be brief.", "messages": repr(chat(*TURNS)).replace("}, {", "}\n {")},
        {"system": "Be brief.", "conversations": chat(*SHAREGPT, role="from", content="value")},
        {"prompt": chat(("system", "Be brief."), *TURNS[:3]), "completion": chat(TURNS[3])},
        {
            "system_prompt": "Be brief.",
            "history": chat(*TURNS[:2]),
            "query": "Why?",
            "response": "Because.",
        },
        {
            "system": "Be brief.",
            "history": [["Hi.", "Hello."]],
            "instruction": "Why?",
            "input": "",
            "output": "Because.",
        },
    ],
)
def test_each_layout_gives_the_same_conversation(convert, row):
    problem = convert(row, grader="none")
    assert problem.messages == tuple(Message(*t) for t in (("system", "Be brief."), *TURNS[:3]))
    assert (problem.answer, problem.solution) == ("Because.", None)


OPENAI_CALL = {"type": "function", "function": {"name": "weather", "arguments": '{"days": 2}'}}
ANTHROPIC_CALL = {"type": "tool_use", "name": "weather", "input": {"days": 2}}
OPENING = chat(("system", "Be brief."), ("user", "Rain?"))
CLOSING = chat(("tool", '{"rain": false}'), ("assistant", "No."))
ASKING = {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]}


@pytest.mark.parametrize(
    "row",
    [
        {
            "tools": [{"type": "function", "function": WEATHER}],
            "messages": [*OPENING, ASKING, *CLOSING],
        },
        {"tools": [WEATHER], "prompt": OPENING, "completion": [ASKING, *CLOSING]},
        {
            "tools": json.dumps([WEATHER]),
            "system": "Be brief.",
            "conversations": chat(
                ("human", "Rain?"),
                ("function_call", '{"name": "weather", "arguments": {"days": 2}}'),
                ("observation", {"rain": False}),
                ("gpt", "No."),
                role="from",
                content="value",
            ),
        },
        {
            "tools": [{"name": "weather", "input_schema": WEATHER["parameters"]}],
            "messages": OPENING
            + chat(
                ("assistant", [ANTHROPIC_CALL]),
                ("user", [{"type": "tool_result", "content": '{"rain": false}'}]),
                ("assistant", [{"type": "text", "text": "No."}]),
            ),
        },
    ],
)
def test_calls_and_their_results_follow_the_question(convert, row):
    problem = convert(row, grader="none")
    assert (problem.history, problem.question, problem.answer) == ((OFFER,), "Rain?", "No.")
    assert problem.followups == (Message("assistant", CALL), Message("tool", '{"rain": false}'))


def test_a_call_can_be_the_reply(convert):
    assert convert({"messages": [*OPENING, ASKING]}, grader="none").answer == CALL


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "4", "reasoning_content": "Add."},
        {"content": "4", "reasoning": "Add."},
        {"content": "4", "thinking": "Add.", "tool_calls": None},
        {"content": [{"type": "thinking", "thinking": "Add."}, {"type": "text", "text": "4"}]},
    ],
)
def test_reasoning_goes_into_think_tags(convert, reply):
    row = {"messages": [*chat(("user", "2+2?")), {"role": "assistant", **reply}]}
    written = "<think>\nAdd.\n</think>\n\n4"
    assert convert(row, grader="none").answer == written
    for grader in ("math", "label", "json"):
        problem = convert(row, grader=grader)
        assert (problem.answer, problem.solution) == ("4", written)


def test_reasoning_may_have_a_column_of_its_own(convert):
    row = {"prompt": "2+2?", "reasoning_content": "Add.", "response": "\\boxed{4}"}
    assert convert(row).solution == "<think>\nAdd.\n</think>\n\n\\boxed{4}"
    assert convert(row, grader="none").answer == convert(row).solution


def test_rows_that_differ_only_in_their_system_message_are_different_problems(rows):
    one, other = rows(*({"system": s, "question": "Q", "answer": 1} for s in "ab")).problems
    assert one.id != other.id
    assert (
        rows({"system": "a", "question": "Q", "answer": 1}, columns={"system": ""})
        .problems[0]
        .history
        == ()
    )


def test_a_column_that_the_question_shows_is_no_history(convert, rows):
    row = {"history": "A cough.", "question": "Days?", "answer": 3}
    assert rows(row).pairs == [("Days?", "3")]
    assert "history is left out, since it lists no turns" in rows(row).notes
    assert convert(row, columns={"history": "history"}) == reasons.BAD_CHAT
    assert convert(row, columns={"question": "{history} {question}"}).question == "A cough. Days?"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"messages": chat(*TURNS), "images": ["a.png"]}, reasons.MEDIA),
        ({"prompt": "<image>\nWhat is it?", "response": "A cat."}, reasons.MEDIA),
        (
            {"messages": chat(("user", [{"type": "image_url", "image_url": {"url": "a"}}]))},
            reasons.MEDIA,
        ),
        ({"messages": chat(("narrator", "Once."), *TURNS)}, reasons.BAD_CHAT),
        ({"messages": chat(*TURNS[:3])}, reasons.NO_REPLY),
        ({"messages": chat(TURNS[0], ("assistant", "<think>Hm"))}, reasons.NO_REPLY),
        ({"messages": chat(TURNS[1])}, reasons.NO_QUESTION),
        ({"messages": [*chat(TURNS[0]), {**chat(TURNS[1])[0], "weight": 0}]}, reasons.UNWEIGHTED),
    ],
)
def test_a_conversation_that_cannot_be_trained_on_says_why(convert, row, reason):
    assert convert(row, grader="none") == reason


def test_a_row_without_its_optional_image_is_kept(convert):
    assert convert({"question": "Q", "answer": 1, "images": [], "image": None}).answer == "1"
