import runpy
from itertools import combinations, product
from pathlib import Path

import pytest

from nightschool.data.curation.splits import PRECEDENCE

STORY = (
    "Natalia sold clips to 48 of her friends in April, and then she sold half as many clips in "
    "May. How many clips did Natalia sell altogether in April and May?"
)
RENAMED = STORY.replace("Natalia", "Omar").replace("her", "his").replace("she", "he")


def summary(result):
    return sorted((row["split"], row["reason"], row["matched_split"]) for row in result.dropped)


@pytest.mark.parametrize(
    ("copy", "answer", "reason"),
    [
        (STORY, "72", "duplicate"),
        (STORY.upper(), "72.0", "duplicate"),
        (STORY.replace(" ", " \n").replace(",", " , "), r"\frac{144}{2}", "duplicate"),
        (RENAMED, "72", "near duplicate"),
        (RENAMED.lower(), "$72.00", "near duplicate"),
        (f"Solve this step by step. {STORY}", "72", "near duplicate"),
    ],
)
def test_of_two_copies_the_one_with_a_solution_stays(curate, row, copy, answer, reason):
    result = curate([row(copy, answer, line=1), row(STORY, 72, line=2, solution="48 + 24")])
    assert result.questions("train") == {STORY}
    (dropped,) = result.dropped
    assert (dropped["reason"], dropped["line"], dropped["matched_line"]) == (reason, 1, 2)
    assert (dropped["question"], dropped["matched_question"]) == (copy, STORY)


LONG = "Work out the value of the expression that follows, and give it in its simplest form: {}"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((STORY, 72), (STORY.replace("48", "50"), 75)),
        ((STORY, 72), (STORY.replace("altogether in April and May", "in May"), 24)),
        ((LONG.format("3 + 5"), 8), (LONG.format("2 + 6"), 8)),
        ((LONG.format("3 + 5"), 8), (LONG.format("5 + 3"), 8)),
        ((LONG.format("2 + 2"), 4), (LONG.format("2 * 2"), 4)),
        ((LONG.format("two plus two"), 4), (LONG.format("two times two"), 4)),
        ((LONG.format("three and five"), 8), (LONG.format("two and six"), 8)),
        (("12 + 3", 15), ("1 2 + 3", 5)),
        (("2!", 2), ("2", 2)),
        (
            ("Hugo has 9 stickers. Hugo sells 4. How many stickers are there now?", 5),
            ("Tara has 9 shells. Tara loses 4. How many shells are there now?", 5),
        ),
        (
            ("Every cat is a pet. Every pet is a friend. Tom is a cat. Is Tom a friend?", "yes"),
            ("Tom is a pet. Every friend is a cat. Every pet is a friend. Is Tom a cat?", "yes"),
        ),
    ],
)
def test_different_problems_both_stay(curate, row, first, second):
    assert curate([row(*first), row(*second, "test")]).dropped == []


def test_every_sum_of_three_digits_stays(curate, row):
    digits = product(range(10), repeat=3)
    rows = [row(f"{a} + {b} + {c}", (a + b + c) % 10, "split") for a, b, c in digits]
    assert curate(rows).dropped == []


def test_a_name_changed_in_chinese_is_caught(curate, row):
    story = "{0}有5个苹果。他在放学回家的路上又从商店买了3个。请问{0}现在一共有多少个苹果"
    result = curate([row(story.format("小明"), 8), row(story.format("李华"), 8, "test")])
    assert summary(result) == [("train", "contamination", "test")]


@pytest.mark.parametrize(("keeper", "loser"), list(combinations(PRECEDENCE, 2)))
def test_copies_never_straddle_splits(curate, row, keeper, loser):
    rows = [row(STORY, 72, loser, solution="So."), row(RENAMED, 72, loser), row(STORY, 72, keeper)]
    result = curate(rows)
    assert (result.questions(keeper), result.questions(loser)) == ({STORY}, set())
    assert summary(result) == [(loser, "contamination", keeper)] * 2


def test_a_benchmark_keeps_its_near_duplicates(curate, row):
    result = curate([row(question, 72, "benchmark") for question in (STORY, STORY, RENAMED)])
    assert result.questions("benchmark") == {STORY, RENAMED}
    assert summary(result) == [("benchmark", "duplicate", "benchmark")]


def test_test_problems_beyond_the_cap_still_decontaminate(curate, sums):
    result = curate(sums(20, "test", cap=5) + sums(20, "train"))
    assert result.manifest["dropped"] == {"contamination": 20, "over the cap": 15}


def test_a_new_test_problem_brings_no_training_row_back(curate, row):
    words = [a + b for a, b in product("bcdfg", "aeiouy")]
    train, dev, test = (" ".join(words[start : start + 20]) for start in (0, 3, 6))
    before = curate([row(train, 1), row(dev, 1, "dev")])
    after = curate([row(train, 1), row(dev, 1, "dev"), row(test, 1, "test")])
    assert curate([row(train, 1), row(test, 1, "test")]).dropped == []
    assert summary(after) == [("dev", "contamination", "test"), ("train", "contamination", "dev")]
    assert after.bytes("train") == before.bytes("train")


def test_a_question_with_two_answers_is_flagged_and_dropped(curate, row, capsys):
    result = curate([row("3+5", 8, line=1), row("3 + 5", 9, line=2), row("3+5", 8, line=3)])
    assert summary(result) == [("train", "conflicting answers", "train")] * 3
    assert all(row["answer"] != row["matched_answer"] for row in result.dropped)
    assert "line 2, '9': data/raw/train.jsonl, line 1 answers '8'" in capsys.readouterr().err


def test_a_wrong_training_answer_does_not_cost_a_test_problem(curate, row):
    result = curate([row(STORY, 71), row(STORY, 72, "test")])
    assert result.questions("test") == {STORY}
    assert summary(result) == [("train", "conflicting answers", "test")]


@pytest.mark.parametrize("settings", [{"near_duplicates": False}, {"similarity": 0.95}])
def test_settings_can_spare_rewordings_but_not_exact_copies(curate, row, settings):
    result = curate([row(STORY, 72), row(STORY, 72), row(RENAMED, 72)], **settings)
    assert result.manifest["dropped"] == {"duplicate": 1}


def test_gsm8k_test_questions_planted_in_train_are_caught(datasets_folder):
    benchmark = runpy.run_path(Path(__file__).parents[3] / "benchmarks" / "decontamination.py")
    kinds = ("verbatim", "re-cased", "re-spaced", "a name changed")
    results = benchmark["measure"](datasets_folder, kinds)
    for counts in map(results.get, kinds):
        assert counts["planted"] > 900
        assert counts["caught"] >= 0.99 * counts["planted"]
        assert counts["untouched_dropped"] < 0.005 * counts["untouched"]
