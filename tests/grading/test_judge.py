from nightschool.grading.judge import prompts
from nightschool.types.message import as_turns
from nightschool.types.problem import Problem


def test_a_judge_reads_a_lone_question_as_it_is():
    [prompt] = prompts(Problem("Where?", "Oslo", grader="judge"), "Rome")
    assert "<question>\nWhere?\n</question>" in prompt


def test_a_judge_reads_the_whole_conversation():
    history = tuple(as_turns([("Pick a land.", "Norway.")]))
    [prompt] = prompts(Problem("Its capital?", "Oslo", grader="judge", history=history), "Rome")
    assert "user: Pick a land.\n\nassistant: Norway.\n\nuser: Its capital?\n</question>" in prompt
