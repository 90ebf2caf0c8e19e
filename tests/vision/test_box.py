"""The `box` grader, against overlaps worked out by hand."""

import pytest

from nightschool.types.problem import ANSWER_FORMATS, IMAGE_SIZE, Problem


def problem(answer="[100, 50, 300, 150]", **box):
    extra = {IMAGE_SIZE: [400, 200], "box": box, ANSWER_FORMATS: ["plain"]}
    return Problem("Where?", answer, grader="box", extra=extra)


@pytest.mark.parametrize(
    ("asked", "response", "score"),
    [
        (problem(), "[100, 50, 300, 150]", 1),
        (problem(), "(100,50),(200,150)", 1),
        (problem(), '{"bbox_2d": [200, 50, 400, 150]}', 1 / 3),
        (problem(overlap=0.75), "[100, 50, 200, 150]", 0.5),
        (problem(), "[0, 0, 400, 200]", 0.25),
        (problem(), "[300, 150, 100, 50]", 0),
        (problem(), "[200, 100]", 0),
        (problem(), "[100, 50, 300, 150] or [0, 0, 9, 9]", 0),
        (problem(scale=1000), "[250, 250, 750, 750]", 1),
        (problem(scale=1, overlap=0.9), "[0.25, 0.25, 0.5, 0.75]", 0.5),
        (problem("[100, 50, 200, 100]", reference="size", overlap=1), "[100, 50, 300, 150]", 1),
        (problem(), "[-5, -5, 0, 0]", 0),
    ],
)
def test_boxes(graders, asked, response, score):
    assert graders.grade(asked, response).score == pytest.approx(score)


@pytest.mark.parametrize(
    ("scale", "response", "score"),
    [(None, "[300, 50]", 1), (None, "[301, 50]", 0), (100, "(50, 80)", 0), (100, "(70, 70)", 1)],
)
def test_clicks(graders, scale, response, score):
    asked = problem()
    asked.extra["box"].update(answer="click", scale=scale)
    assert graders.grade(asked, response).score == score
    assert graders.grade(asked, "[100, 50, 300, 150]").score == 0


def test_a_reference_is_trained_on_in_the_models_coordinates(graders):
    assert graders["box"].bare_response(problem(scale=1000)) == "[250, 250, 750, 750]"


def test_lenient_grading_reads_one_box_in_prose(graders):
    assert graders.grade(problem(), "Box 2 is at [100, 50, 300, 150].", lenient=True).correct


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ("[0.1, 0.2, 0.5, 0.6]", "fractions"),
        ("[300, 50, 20, 20]", "box.reference"),
        ("[100, 50, 900, 800]", "400 by 200"),
        ('{"top": 1, "left": 2, "bottom": 30, "right": 40}', "four numbers"),
    ],
)
def test_a_reference_in_other_coordinates_is_refused(graders, answer, fault):
    assert fault in graders.reference_fault(problem(answer))
