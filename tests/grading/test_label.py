from pathlib import Path

import pytest

from nightschool.core.errors import InputError
from nightschool.grading.graders import Graders
from nightschool.types.problem import ANSWER_FORMATS, Problem

graders = Graders(Path())
LABELS = ["A", "US", "card_arrival", "card_arrival_late", "reverted_payment?", "us"]


def posed(answer="card_arrival", labels=LABELS):
    extra = {"labels": labels, ANSWER_FORMATS: ["plain"]}
    return Problem("Is card_arrival_late my fault?", answer, grader="label", extra=extra)


@pytest.mark.parametrize(
    ("response", "strict", "lenient"),
    [
        ("card_arrival", "card_arrival", "card_arrival"),
        (" Card  Arrival.\n", "card_arrival", "card_arrival"),
        ("**card\\_arrival**", "card_arrival", "card_arrival"),
        ("Reverted payment?", "reverted_payment?", "reverted_payment?"),
        ("US", "US", "US"),
        ("us", "us", "us"),
        ("Us", None, None),
        ("card_arrivals", None, None),
        ("card", None, None),
        ("It is a matter of card arrival.", None, "card_arrival"),
        ("I say card arrival late.", None, "card_arrival_late"),
        ("Is card_arrival_late my fault?\nI say card_arrival", None, "card_arrival"),
        ("US comes to mind. The answer is card_arrival.", None, "card_arrival"),
        ("\\boxed{\\text{card arrival}}", None, "card_arrival"),
        ("card_arrival or US", None, None),
        ("US\ncard_arrival", None, None),
        ("It is not card_arrival.", None, None),
    ],
)
def test_the_label_that_a_reply_gives(response, strict, lenient):
    for label, is_lenient in ((strict, False), (lenient, True)):
        verdict = graders.grade(posed(), response, lenient=is_lenient)
        assert (verdict.extracted, verdict.score) == (label, label == "card_arrival")


def test_a_reference_outside_the_set_is_a_fault():
    assert graders.reference_fault(posed("Card arrival")) is None
    assert graders.reference_fault(posed("cash")) == "the reference is not one of the labels"


def test_without_labels_the_setting_is_named():
    with pytest.raises(InputError, match="List them in the source's labels"):
        graders.grade(posed(labels=[]), "US")


def test_a_teacher_is_told_the_labels_and_its_answer_is_spelled_as_they_are():
    assert graders["label"].describe_answer(posed("")).splitlines()[1:] == LABELS
    assert graders.grade(posed(""), "Card Arrival").extracted == "card_arrival"


def test_macro_f1_and_confusions():
    pairs = [("a", "a"), ("a", "b"), ("a", "b"), ("b", "b"), ("c", None), ("c", "c"), ("c", "d")]
    summary = graders["label"].summary(pairs)
    # a: 2/(2+2). b: 2/(2+2). c: 2/(2+2). d is only predicted, and has 0.
    assert summary["macro_f1"] == pytest.approx(1.5 / 4)
    assert summary["confusions"] == [
        {"answer": "a", "predicted": "b", "count": 2},
        {"answer": "c", "predicted": None, "count": 1},
        {"answer": "c", "predicted": "d", "count": 1},
    ]
