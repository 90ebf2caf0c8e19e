"""The order of a sweep's runs, and what is said of it."""

import pickle

import pytest

from nightschool.flows.commands.sweep import print_ranking
from nightschool.flows.sweep.ranking import rank
from nightschool.flows.sweep.results import SweepRun

PLAIN = {"formatted": True, "truncated": False, "tokens": 5, "grader_failed": False}
PLAIN |= {"prompt_too_long": False, "model_labelled": False, "grader": "math", "answer": "1"}


def graded(solved, credit=0.0, **more):
    """Answers to 100 problems."""
    return [
        PLAIN | {"id": f"{n:03}", "correct": n in solved, "score": n in solved or credit} | more
        for n in range(100)
    ]


def losses(mean):
    return [
        PLAIN | {"id": f"d{n}", "loss": mean * (9 + n % 3), "bytes": 10, "correct": None}
        for n in range(30)
    ]


def ranked(**answers):
    runs = [
        SweepRun(name, {"seed": seed}, "sft", error=None if rows else "It diverged.")
        for seed, (name, rows) in enumerate(answers.items())
    ]
    return rank(runs, {name: rows for name, rows in answers.items() if rows})


@pytest.mark.parametrize(("measure", "labelled"), [("accuracy", False), ("agreement", True)])
def test_the_greatest_share_wins_and_failures_come_last(measure, labelled):
    low, near, high = (graded(range(n), model_labelled=labelled) for n in (30, 59, 60))
    sweep = ranked(broken=None, low=low, high=high, near=near)
    assert [run.name for run in sweep.runs] == ["high", "near", "low", "broken"]
    assert [run.dev and run.dev[measure] for run in sweep.runs] == [0.6, 0.59, 0.3, None]
    assert (sweep.measure, sweep.best, sweep.too_close) == (measure, "high", ["near"])
    assert pickle.loads(pickle.dumps(sweep)) == sweep


def test_the_lowest_loss_wins():
    sweep = ranked(high=losses(2.0), low=losses(1.0))
    assert (sweep.measure, sweep.best, sweep.too_close) == ("loss_per_byte", "low", [])
    assert sweep.runs[1].gain_ci95[0] < -1 < sweep.runs[1].gain_ci95[1] < 0


def test_the_leading_measure_alone_decides():
    sweep = ranked(fluent=graded(range(10)) + losses(1), right=graded(range(90)) + losses(5))
    assert (sweep.best, sweep.too_close) == ("right", [])


def test_answers_are_paired_by_problem():
    """A lead of 10 points is clear if no problem was lost, and not if 40 were."""
    best = graded(range(60))
    assert ranked(best=best, other=graded(range(50))[::-1]).too_close == []
    assert ranked(best=best, other=graded(range(50, 100))).too_close == ["other"]


def test_a_tie_goes_to_partial_credit_and_then_to_the_first():
    plain = graded(range(50))
    sweep = ranked(b=plain, a=plain, partly=graded(range(50), credit=0.5))
    assert [run.name for run in sweep.runs] == ["partly", "b", "a"]


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (graded(range(59)), "The best, top, cannot be told from other"),
        (graded(range(9)), "The best, top, is ahead of every other"),
        (None, "other failed: It diverged."),
    ],
)
def test_the_ranking_says_how_sure_it_is_and_how_to_adopt_the_best(capsys, other, said):
    print_ranking(ranked(other=other, top=graded(range(60))))
    printed = capsys.readouterr().out
    assert said in printed
    assert printed.endswith("  nightschool set seed=1\n")
