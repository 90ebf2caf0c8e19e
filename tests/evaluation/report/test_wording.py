"""The verdict and the geometry of the charts, on figures chosen for the purpose."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightschool.core.stages import MODELS
from nightschool.evaluation.report.breakdowns import MOST_CHARACTERS, shortened
from nightschool.evaluation.report.charts import Axis, Chart, Point, Series
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.report.verdict import headline, what_was_lost


def run_results(**models):
    """Each model is right on a range of 100 problems, and has a size."""
    rest = {"split": "test", "formatted": 1, "truncated": 0, "tokens": 9, "grader_failed": 0}
    answers = {
        name: [{"correct": n in right, **rest} for n in range(100)]
        for name, (right, _) in models.items()
    }
    manifests = {f"evaluate@{name}": {} for name in MODELS} | {"curate": {}}
    manifests |= {f"evaluate@{name}": {"bytes": size} for name, (_, size) in models.items()}
    return RunResults(None, "a/model", manifests, answers)


@pytest.mark.parametrize(
    ("right", "size", "ending"),
    [
        (range(70), 50, "70.0% of 100 test problems, up from 40.0%, at 50% of the size."),
        (range(10), 100, "10.0% of 100 test problems, down from 40.0%, at the same size."),
        (range(10, 55), 300, "no clear change from 40.0%, at 3.0 times the size."),
    ],
)
def test_the_verdict_claims_only_what_the_interval_shows(right, size, ending):
    assert headline(run_results(base=(range(40), 100), sft=(right, size))).endswith(ending)


@pytest.mark.parametrize(
    ("right", "sentence"),
    [
        (range(60), "It keeps 75% of the accuracy of the best stage, rl: a clear loss"),
        (range(6, 82), "It keeps 95% of the accuracy of the best stage, rl: a loss that may be"),
        (range(80), "No earlier stage scores higher."),
    ],
)
def test_the_verdict_says_what_shrinking_lost(right, sentence):
    run = run_results(base=(range(0), 9), rl=(range(80), 9), quantize=(right, 4))
    assert what_was_lost(run).startswith(sentence)


def test_the_gguf_file_is_compared_with_the_model_that_it_was_made_from():
    run = run_results(base=(range(0), 9), rl=(range(80), 9), quantize=(range(70), 4))
    run.answers["gguf"] = run.answers["rl"]
    run.manifests["quantize"] = {}
    run.manifests["evaluate@quantize"]["gguf"] = {"bytes": 3, "evaluated": True}
    assert run.sources == {"rl": "base", "quantize": "rl", "gguf": "rl"}
    assert headline(run).startswith("The final model's GGUF file solves")
    assert headline(run).endswith("80.0% of 100 test problems, up from 0.0%, at 33% of the size.")


@settings(derandomize=True)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1))
def test_an_axis_holds_its_values_in_a_few_ticks(values):
    for axis in (Axis.covering(values), Axis.doubling(values, "")):
        assert all(0 <= axis.place(value) <= 100 for value in values)
        assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_labels_never_overlap_or_leave_the_chart(accuracies):
    axis, series = Axis.covering([1]), [Series("", "", [Point(0.5, y)]) for y in accuracies]
    chart = Chart("", axis, axis, series)
    heights = [label.y for label in chart.labels()]
    assert len(heights) == len(series)
    assert 0 <= heights[0] <= heights[-1] <= 100
    assert all(above - below > chart.label_height - 0.02 for below, above in pairwise(heights))


def test_a_long_answer_loses_its_middle_and_says_so():
    text = shortened("First" + "." * 3 * MOST_CHARACTERS + "last")
    assert (text[:5], text[-4:]) == ("First", "last")
    assert f"[{2 * MOST_CHARACTERS + 9:,} characters left out]" in text
    assert len(text) < MOST_CHARACTERS + 50
