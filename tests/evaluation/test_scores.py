"""The figures of each measure, against values worked out by hand."""

import random

import pytest
from scipy import stats

from nightschool.evaluation.ratios import ratio_interval
from nightschool.evaluation.report.tables import cautions, further_tables
from nightschool.evaluation.scores import answer_counts, score

SAMPLED = {"formatted": True, "truncated": False, "tokens": 3, "grader_failed": False}


def answered(answer, extracted, grader="label", **changes):
    correct = answer == extracted
    verdict = {"extracted": extracted, "correct": correct, "score": float(correct)}
    about = {"answer": answer, "grader": grader, "model_labelled": False, "prompt_too_long": False}
    return SAMPLED | verdict | about | changes


def shown(loss, size, tokens=2, **changes):
    about = {"model_labelled": False, "prompt_too_long": False}
    return {"loss": loss, "bytes": size, "tokens": tokens} | about | changes


LABELS = [answered("a", "a"), answered("a", "b"), answered("b", "b"), answered("b", "b")]
OBJECTS = [answered('{"x": 1, "y": 2}', '{"x": 1, "y": 3}', "json", score=0.5)]


def test_a_graders_own_figures_stand_beside_the_accuracy():
    figures = score(LABELS)
    assert (figures["accuracy"], figures["mean_score"]) == (0.75, 0.75)
    assert figures["macro_f1"] == round((2 / 3 + 4 / 5) / 2, 4)
    assert figures["confusions"] == [{"answer": "a", "predicted": "b", "count": 1}]

    figures = score(OBJECTS)
    assert (figures["accuracy"], figures["mean_score"], figures["micro_f1"]) == (0, 0.5, 0.5)
    assert figures["f1_by_field"] == {"x": 1, "y": 0}


def test_the_figures_of_several_graders_are_not_pooled():
    figures = score([*LABELS, *OBJECTS, answered("1", "1", "math")])
    assert "macro_f1" not in figures
    assert {name: own["n"] for name, own in figures["by_grader"].items()} == {"json": 1, "label": 4}


def test_another_accepted_answer_is_no_confusion():
    assert score([answered("a", "b", correct=True, score=1.0)])["confusions"] == []


def test_a_table_of_an_earlier_release_has_no_mean_score():
    figures = score([SAMPLED | {"correct": True}])
    assert (figures["accuracy"], "mean_score" in figures) == (1, False)


def test_a_teachers_labels_never_count_as_accuracy():
    by_teacher = [answered("a", "b", model_labelled=True), answered("a", "a", model_labelled=True)]
    alone, mixed = score(by_teacher), score([*by_teacher, *LABELS, shown(1.0, 4)])
    assert (alone["agreement"], "accuracy" in alone) == (0.5, False)
    assert (mixed["n"], mixed["accuracy"], mixed["model_labelled"]) == (4, 0.75, alone)
    assert answer_counts([*by_teacher, *LABELS, shown(1.0, 4)]) == {
        "problems": 7,
        "correct": 3,
        "model_labelled": 2,
        "agreeing": 1,
        "demonstrations": 1,
        "grader_failures": 0,
    }


def test_a_loss_is_the_total_over_the_total_and_its_gain_is_its_fall():
    base, tuned = [shown(4.0, 2), shown(16.0, 8)], [shown(3.0, 2, 1), shown(12.0, 8, 2)]
    figures = score(tuned, base)
    assert (figures["loss_per_byte"], figures["loss_per_token"]) == (1.5, 5.0)
    assert figures["gain_ci95"] == [0.5, 0.5]
    assert not {"accuracy", "mean_score", "mean_tokens"} & set(figures)
    assert score(tuned[:1], base[:1])["ci95"] is None


def test_with_equal_sizes_the_interval_is_students():
    losses = [1.0, 2.5, 0.5, 4.0, 2.0]
    expected = stats.ttest_1samp([each / 3 for each in losses], 0).confidence_interval()
    assert ratio_interval(losses, [3] * 5) == pytest.approx(tuple(expected))


def test_the_interval_of_a_loss_per_byte_covers_the_true_one():
    seeded, covered = random.Random(0), 0
    for _ in range(400):
        sizes = [seeded.randint(5, 400) for _ in range(60)]
        low, high = ratio_interval([size * seeded.gammavariate(4, 0.2) for size in sizes], sizes)
        covered += low <= 0.8 <= high
    assert 0.91 < covered / 400 < 0.98


def test_every_further_figure_has_a_table_and_an_overlong_prompt_a_caution():
    base = [
        *OBJECTS,
        answered("a", None, model_labelled=True, prompt_too_long=True),
        shown(2.0, 4, model_labelled=True),
    ]
    scores = {"base": score(base, base), "sft": score([*base], base)}
    tables = {table.title: table.rows for table in further_tables(scores)}
    teachers = "on 1 model-labelled test problems"
    assert list(tables) == [
        "Partial credit on 1 test problems",
        "Micro F1 on 1 test problems",
        "F1 by field on 1 test problems",
        f"Agreement with the teacher {teachers}",
        f"Macro F1 against the teacher {teachers}",
        f"Confusions against the teacher {teachers}, for sft",
        "Loss per byte on 1 test demonstrations",
    ]
    assert tables["F1 by field on 1 test problems"] == [
        ["y", "0.000", "0.000"],
        ["x", "1.000", "1.000"],
    ]
    too_long, by_teacher = cautions(scores)
    assert "context of base, sft is too short for 1 of the 1 model-labelled" in too_long
    assert "demonstrations are model-labelled" in by_teacher
