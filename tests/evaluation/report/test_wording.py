"""The verdict and the geometry of the charts, on figures chosen for the purpose."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightschool.core.stages import MODELS
from nightschool.evaluation.report.breakdowns import MOST_CHARACTERS, shortened
from nightschool.evaluation.report.budget import budget_sentences
from nightschool.evaluation.report.charts import Axis, Chart, Point, Series
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.report.timings import speed_sentences
from nightschool.evaluation.report.verdict import headline, what_was_lost
from nightschool.evaluation.trials import Times, summary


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


def timing(tokens, seconds, engine="torch", interleaved=True):
    """The base model writes 100 tokens in 10 s. The sft model takes `seconds` in each trial."""
    base = [Times(1, 100, 10, 100, 10, 1, 1)] * len(seconds)
    final = [Times(1, tokens, each, tokens, each, 1, 1) for each in seconds]
    models = {
        "base": summary(base) | {"engine": "torch"},
        "sft": summary(final, base) | {"engine": engine},
    }
    return {"trials": len(seconds), "interleaved": interleaved, "machine": "", "models": models}


@pytest.mark.parametrize(
    ("timed", "ending"),
    [
        (timing(20, [1, 3]), "the same size, and answers 5.0 times as fast."),
        (timing(100, [15, 25]), "the same size, and takes 2.0 times as long to answer."),
        (timing(20, [1, 3], "llama.cpp 9"), "answers 5.0 times as fast in llama-server."),
        (timing(20, [1, 11]), "the same size."),
        (timing(100, [9.5, 9.5]), "the same size."),
        (timing(20, [1, 3], interleaved=False), "the same size."),
    ],
)
def test_the_verdict_gives_only_a_speed_up_that_every_interleaved_trial_shows(timed, ending):
    run = run_results(base=(range(40), 9), sft=(range(70), 9))
    run.manifests["evaluate@sft"]["timing"] = timed
    assert headline(run).endswith(ending)


@pytest.mark.parametrize(
    ("timed", "words"),
    [
        (timing(20, [1, 3]), "sft 2 s and base 10 s: 5.0 times as fast (3.3 to 10 in 2 trials)."),
        (timing(20, [2, 2]), "from shorter answers (20 tokens against 100), and not from faster"),
        (timing(20, [4, 4]), "from shorter answers (20 tokens against 100), and not from faster"),
        (timing(20, [1, 1]), "more from shorter answers (20 tokens against 100) than from faster"),
        (timing(100, [4, 4]), "100 tokens against 100, and it writes 2.5 times as many tokens a"),
        (timing(100, [20, 40]), "3.0 times as long (2.0 to 4.0 in 2 trials)"),
        (timing(100, [8, 12.5]), "no clear difference (0.80 to 1.25 times as fast in 2 trials)"),
        (timing(20, [1, 1], "llama.cpp 9"), "sft ran in llama-server, and base in the embedded"),
        (timing(20, [1, 1], interleaved=False), "were timed one after the other"),
    ],
)
def test_the_report_says_where_a_speed_up_comes_from(timed, words):
    assert words in " ".join(speed_sentences(timed, "sft"))


def budgeted(form="gguf", evaluated=True, rounding="Q4_0"):
    """A run whose models get other shares of dev right than of test, where all get none."""
    right = {"base": 10, "rl": 70, "merge": 80, "distill": 78, "quantize": 75, "gguf": 60}
    if not evaluated:
        del right["gguf"]
    run = run_results(**dict.fromkeys(right, (range(0), 9)))
    run.dev.update(run_results(**{name: (range(n), 9) for name, n in right.items()}).answers)
    run.manifests["evaluate@quantize"]["gguf"] = {"bytes": 3, "evaluated": evaluated}
    run.manifests["quantize"] = {"budget": {"bytes": 67e6, "format": form, "used": 64e6}}
    run.manifests["distill"] = {
        "teacher": {"layers": 30, "mlp_width": 1536, "vocabulary": 49152},
        "student": {"layers": 30, "mlp_width": 1280, "vocabulary": 4096, "rounding": rounding},
        "held_out_growth": 0.031,
    }
    return run


def test_a_budgets_cost_is_the_files_dev_score_against_the_merged_models():
    budget = budgeted().metrics["budget"]
    # Bonett and Price: (1 - 21) / 102, give or take 1.96 * sqrt((22/102 - (20/102)**2) / 102).
    assert budget["dev"]["gain_ci95"] == pytest.approx([-0.2778, -0.1144], abs=1e-4)
    assert budget_sentences(budget) == [
        "The GGUF file takes 64 MB of its budget of 67 MB.",
        "It keeps 1,280 of 1,536 MLP channels and 4,096 of 49,152 tokens in the vocabulary, and "
        "was distilled with the rounding of Q4_0.",
        "With the trimmed vocabulary, held-out text takes 3.1% more tokens.",
        "On 100 dev problems it has an accuracy of 60.0%, against 80.0% for merge, the model "
        "before compression: a clear loss (-27.8 to -11.4 points).",
    ]


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (budgeted("safetensors"), "it has an accuracy of 75.0%, against 80.0% for merge"),
        (budgeted(evaluated=False), "It was not evaluated, because llama-server was not on the"),
        (budgeted(evaluated=False), "have the file's rounding, has an accuracy of 78.0%"),
        (budgeted(evaluated=False), "compression: no clear change ("),
        (budgeted(evaluated=False, rounding=None), "whose weights are not yet rounded"),
    ],
)
def test_the_model_that_is_scored_for_a_budget_is_named(run, words):
    assert words in " ".join(budget_sentences(run.metrics["budget"]))


def test_a_budget_without_dev_scores_claims_no_cost_and_a_run_without_one_says_nothing():
    run = budgeted()
    run.dev.clear()
    assert "cost is not known" in budget_sentences(run.metrics["budget"])[-1]
    run = budgeted()
    del run.manifests["quantize"]["budget"]
    assert "budget" not in run.metrics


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
