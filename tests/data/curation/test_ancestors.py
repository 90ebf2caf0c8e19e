"""What an earlier release was trained on never counts in dev, gate or test."""

import pytest

from nightschool.types.message import Message

STORY = (
    "Maya buys 6 boxes of pencils for the art club at her school, and each of the boxes holds 12 "
    "pencils. How many pencils does she bring to the club on the first day of the term?"
)
RENAMED = STORY.replace("Maya", "Ines")


def reasons(result):
    return [(row["split"], row["reason"]) for row in result.dropped]


@pytest.mark.parametrize("split", ["dev", "gate", "test"])
@pytest.mark.parametrize(
    ("question", "answer"), [(STORY, 72), (STORY.upper(), 72), (STORY, 73), (RENAMED, 72)]
)
def test_a_problem_that_has_left_the_sources_is_still_kept_out(
    curate, row, split, question, answer
):
    rows = [row(question, answer, split), row("What is 3 + 4?", 7, split)]
    result = curate(rows, trained=[row(STORY, 72, grader="gone.py:grade")])
    assert result.questions(split) == {"What is 3 + 4?"}
    assert reasons(result) == [(split, "trained on")]


def test_a_training_problem_that_is_added_to_test_counts_nowhere(curate, row):
    result = curate([row(STORY, 72), row(STORY, 72, "test")], trained=[row(STORY, 72)])
    assert reasons(result) == [("test", "trained on"), ("train", "contamination")]


def test_former_problems_that_copy_each_other_hide_nothing(curate, row):
    trained = [row(STORY, 72), row(STORY.replace("Maya", "Lena"), 72)]
    assert curate([row(RENAMED, 72, "test")], trained=trained).questions("test") == set()


def test_a_problem_without_an_answer_counts_as_trained_on(curate, row):
    assert curate([row(RENAMED, 72, "test")], trained=[row(STORY, "")]).questions("test") == set()
    result = curate([row(STORY, 72, "test")], trained=[row(STORY, "")])
    assert result.questions("test") == set()


def test_every_problem_that_a_former_conversation_answered_is_kept_out(curate, row):
    first = Message("user", "What is 2 + 2?"), Message("assistant", "4")
    second = Message("user", "And doubled?"), Message("assistant", "8")
    held_out = [row("What is 2 + 2?", 4, "test"), row("And doubled?", 8, "gate", history=first)]
    result = curate(held_out, trained=[row("And halved?", 4, history=first + second)])
    assert reasons(result) == [("test", "trained on"), ("gate", "trained on")]


def test_a_benchmark_stays_whole_with_a_warning(curate, row):
    result = curate([row(STORY, 72, "benchmark")], trained=[row(STORY, 72)])
    assert result.questions("benchmark") == {STORY}
    assert "trained on 1 of the benchmark problems" in result.manifest["warnings"][0]


def test_the_splits_are_the_same_when_nothing_has_leaked(curate, sums):
    rows = sums(30, "train") + sums(30, "test", start=30)
    before, after = curate(rows), curate(rows, trained=sums(60, "train", start=-30))
    assert [before.bytes(s) for s in ("train", "test")] == [
        after.bytes(s) for s in ("train", "test")
    ]
