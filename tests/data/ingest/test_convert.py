import json

import pytest

from nightschool.core.errors import InputError
from nightschool.data.formats import reasons


def said(**turns):
    return [{"role": role, "content": content} for role, content in turns.items()]


@pytest.mark.parametrize(
    ("row", "solution"),
    [
        ({"PROBLEM": "Q", "Ground Truth": 3, "Rationale": "Count."}, "Count."),
        ({"prompt": "Q", "target": [3]}, None),
        ({"question": "Q", "answer": "2+1=<<2+1=3>>3 bolts\n#### 3"}, "2+1=3 bolts"),
        ({"question": "Q", "solution": "Count. #### 3"}, "Count."),
        ({"question": "Q", "answer": "#### 3.0"}, None),
        ({"query": "Q", "response": "So\n#### 3\nThe answer is: 3"}, "So\nThe answer is: 3"),
        ({"question": "Q", "answer": r"$\boxed{3}$."}, None),
        ({"question": "Q", "answer": r"Not \boxed{2}: \boxed{3}"}, r"Not \boxed{2}: \boxed{3}"),
        ({"question": "Q", "solution": "#### Plan\n\\boxed{3}"}, "#### Plan\n\\boxed{3}"),
        ({"question": "Q", "answer": 3, "solution": "1 << 2 == 8 >> 1"}, "1 << 2 == 8 >> 1"),
        ({"question": "Q", "answer": 3, "solution": ["One.", "Two."]}, "One.\nTwo."),
        ({"input": "Q", "output": "3"}, None),
        ({"question": "Q", "correct": True, "response": r"So \boxed{3}"}, r"So \boxed{3}"),
        ({"messages": said(system="Be brief.", user="Q", assistant="So\n#### 3")}, "So"),
        ({"messages": json.dumps(said(user="Q")), "answer": 3}, None),
        ({"messages": said(user=[{"type": "text", "text": "Q"}], assistant="3")}, None),
        ({"prompt": said(user="Q"), "completion": said(assistant="So #### 3")}, "So"),
        ({"prompt": said(user="Q"), "reward_model": {"ground_truth": "3"}}, None),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "3"}]}, None),
    ],
)
def test_the_usual_shapes_need_no_settings(convert, row, solution):
    problem = convert(row)
    assert (problem.question, problem.answer, problem.solution) == ("Q", "3", solution)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"question": "Q", "solution": "It comes to 3."}, reasons.NO_ANSWER),
        ({"question": "Q", "answer": 4, "solution": "So\n#### 3"}, reasons.TWO_ANSWERS),
        ({"question": "Q", "answer": "So\n#### 3,5"}, reasons.DECIMAL_COMMA),
        ({"question": "Q", "answer": "She then buys one more. " * 4}, reasons.PROSE),
        ({"question": "Q", "solution": "#### 1. Count\nIt is 3."}, reasons.NO_ANSWER),
        ({"question": "Q", "answer": "So\n####"}, reasons.NO_ANSWER),
        ({"question": "Q", "answer": [1, 2]}, reasons.SEVERAL_NUMBERS),
        ({"question": "Q", "answer": '{"inputs": ["1"], "outputs": ["2"]}'}, reasons.STRUCTURED),
        ({"question": "Q", "answer": 1, "Answer": 2}, reasons.TWIN_COLUMNS),
        ({"messages": said(user="Q", assistant="1") + said(user="And?")}, reasons.NO_ANSWER),
        ({"messages": said(user=[{"type": "image"}]), "answer": 1}, reasons.MEDIA),
    ],
)
def test_a_row_without_one_clear_answer_is_set_aside(convert, row, reason):
    assert convert(row) == reason


def test_a_question_keeps_its_other_half(read):
    result = read("a.csv", "Body,Question,Answer\nAl has 2.,How many?,2\n,What is 1?,1\n")
    assert result.pairs == [("Al has 2. How many?", "2"), ("What is 1?", "1")]
    assert "the question is read from '{Body} {Question}'" in result.notes


def test_columns_can_be_named_or_built_from_a_template(convert):
    columns = {
        "question": r"What is \frac{{{a}}}{{{B}}}? Use \boxed{}.",
        "answer": "gold.values.1",
        "solution": "",
        "tags": "level-{level}",
    }
    row = {"a": 6.0, "b": "{a}", "gold": {"values": [0, 2]}, "solution": "Junk", "level": 4}
    problem = convert(row, columns=columns, tags=["ours"])
    assert problem.question == r"What is \frac{6}{{a}}? Use \boxed{}."
    assert (problem.answer, problem.solution, problem.tags) == ("2", None, ("ours", "level-4"))


def test_a_mapping_to_a_missing_column_names_it(read):
    with pytest.raises(InputError, match="no column Story, only: Question, Answer"):
        read("a.csv", "Question,Answer\nQ,1\n", columns={"question": "{Story} {Question}"})


@pytest.mark.parametrize("tags", [["b", "a"], "b, a", '["b", "a"]'])
def test_a_rows_tags_add_to_its_sources(convert, tags):
    assert convert({"question": "Q", "answer": 1, "tags": tags}, tags=["a"]).tags == ("a", "b")


def test_answers_stay_text(read):
    answers = [
        "007",
        "1/2",
        "NA",
        "null",
        "3-4",
        "2.50",
        "1e3",
        "1,000",
        "(1,2)",
        "1, 2",
        "9" * 5000,
    ]
    table = "question,answer\n" + "".join(f'Q,"{answer}"\n' for answer in answers)
    assert read("a.csv", table).answers == answers
    assert read("a.csv", "question,answer\nPython?,3.0\n", grader="exact").answers == ["3.0"]


def test_json_numbers_keep_every_digit(read):
    numbers = ["12345678901234567890123", "0.10000000000000000001", "1e-7", "-0.0", "1e999999"]
    lines = "".join(f'{{"question": "Q", "answer": {number}}}\n' for number in numbers)
    assert read("a.jsonl", lines).answers == [*numbers[:2], "0.0000001", "0", "1E+999999"]


@pytest.mark.parametrize(
    ("reason", "answers"),
    [
        (reasons.DECIMAL_COMMA, ["3,5", "0,125", "-1.234,5", "1.234.567", "12,5 %", "1234,567"]),
        (reasons.DATE, ["04-Mar", "Jan-02", "03. Apr", "3/4/2024", "2024-03-04 00:00:00"]),
        (reasons.SIGN, ["(3)", "12.5-"]),
        (reasons.CELL_ERROR, ["#DIV/0!", "#N/A"]),
    ],
)
def test_an_ambiguous_answer_is_reported_by_line(read, reason, answers):
    result = read("a.csv", "question;answer\n" + "".join(f"Q;{answer}\n" for answer in answers))
    assert result.set_aside == [(line, reason) for line in range(2, len(answers) + 2)]


def test_the_decimal_setting_settles_it(read):
    table = "question;answer\nQ;3,5\nQ;1.234,5\nQ;1,234\nQ;1.234\nQ;72,0\nQ;(1,2)\n"
    assert "lines 4, 5: an answer like 1,234 or 1.234 is ambiguous" in read("a.csv", table).notes
    comma = read("a.csv", table, decimal="comma")
    assert comma.answers == ["3.5", "1234.5", "1.234", "1234", "72", "(1,2)"]
    assert "ambiguous" not in comma.notes
    assert read("a.csv", table, decimal="point").answers[:3] == ["3,5", "1.234,5", "1,234"]


def test_a_list_that_the_solution_boxes_is_no_decimal(convert):
    row = {"question": "Roots?", "answer": "1,3", "solution": r"They are \boxed{1,3}."}
    assert convert(row).answer == "1,3"


def test_lost_digits_and_garbled_text_are_warned_of(read):
    notes = read("a.csv", "question,answer\nQ,1.23457E+11\nJanetâ€™s ducks?,1\n").notes
    assert "line 2: an answer like 1.23457E+11 may have lost digits" in notes
    assert "line 3: the question looks garbled" in notes


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        ({"choices": ["red", "blue"], "answer": "B"}, {}),
        ({"choices": ["red", "blue"], "answer": "Blue"}, {}),
        ({"choices": '["red", "blue"]', "answer": "(b)"}, {}),
        ({"choices": ["red", "blue"], "answer": 1}, {"first_choice": 0}),
        ({"choices": ["red", "blue"], "answer": "2"}, {"first_choice": 1}),
        ({"options": ["A)red", "B)blue"], "correct": "B) blue"}, {}),
        ({"options": {"A": "red", "B": "blue"}, "answer": "B"}, {}),
        ({"choices": {"text": ["red", "blue"], "label": ["1", "2"]}, "answerKey": "2"}, {}),
        ({"A": "red", "B": "blue", "C": "", "answer": "B"}, {}),
        ({"x": "red", "y": "blue", "answer": "B"}, {"columns": {"choices": ["x", "y"]}}),
    ],
)
def test_options_are_shown_in_the_question_and_the_answer_is_a_letter(convert, cells, settings):
    problem = convert({"question": "Sky?", **cells}, grader="choice", **settings)
    assert (problem.question, problem.answer) == ("Sky?\n\nA. red\nB. blue", "B")
    assert problem.extra == {"choices": ["red", "blue"]}


def test_options_that_the_question_lists_are_not_repeated(convert):
    row = {"question": "Sky? (A) red (B) blue", "choices": ["red", "blue"], "answer": "B"}
    assert convert(row, grader="choice").question == row["question"]


@pytest.mark.parametrize("answer", [7, "C", "green", "A) blue"])
def test_an_answer_that_names_no_option_is_set_aside(convert, answer):
    row = {"question": "Sky?", "choices": ["red", "blue"], "answer": answer}
    assert convert(row, grader="choice") == reasons.NO_SUCH_CHOICE
