from dataclasses import replace

import pytest

from nightschool.flows.rehearsal.pace import Pace, Sampling
from nightschool.stages.pace import _growth, _Work

PACE = Pace(step=1.0, rows=[(10, 0.1)], prefill=0.01, batch_size=4)
ONE = Sampling("base", 1, 1, lengths=[10], max_tokens=20, prompt_tokens=50, prefill_tokens=0)


@pytest.mark.parametrize(
    ("changes", "seconds"),
    [
        ({}, 10),
        ({"samples": 4}, 10 + 3),  # One batch, with three further rows at each of its 10 steps.
        ({"samples": 40}, 100 + 30),
        ({"samples": 4, "lengths": [2, 18]}, 18 + 2.2),  # A batch lasts as long as its longest.
        ({"lengths": [100]}, 20),
        ({"lengths": []}, 20),
        ({"prompts": 3, "prefill_tokens": 100, "calls": 2}, 2 * (10 + 3)),
    ],
)
def test_seconds_worked_out_by_hand(changes, seconds):
    assert PACE.seconds(replace(ONE, **changes)) == pytest.approx(seconds)


def test_workers_share_the_samples():
    assert replace(PACE, workers=10).seconds(replace(ONE, samples=40)) == pytest.approx(13)


def test_a_row_costs_more_as_its_context_grows():
    pace = replace(PACE, rows=[(5, 0.1), (105, 0.3)])  # The work's mean context is 55.
    assert pace.seconds(replace(ONE, samples=4)) == pytest.approx(10 + 30 * 0.2)


def test_a_rate_holds_no_fixed_cost_and_takes_little_work():
    sizes = []

    def work(size):
        sizes.append(size)
        return _Work(30 + 0.05 * size, size, 8 * size)

    found = _growth(work, 10_000)
    assert found.seconds / found.steps == pytest.approx(0.05)
    assert sum(sizes) < 40
