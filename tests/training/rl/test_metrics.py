import numpy as np
import pytest

from nightschool.training.rl.metrics import reward_hacking

CLIMBING = [0.2, 0.3, 0.2, 0.3, 0.8, 0.9, 0.8, 0.9]


def warning(rewards, accuracies, dev_size=200):
    steps = [{"step": step, "reward": reward} for step, reward in enumerate(rewards, 1)]
    dev = [{"step": 4 * place, "accuracy": each} for place, each in enumerate(accuracies)]
    return reward_hacking(steps, dev, dev_size)


def test_reward_that_climbs_while_dev_falls_is_reported():
    assert (
        "from 0.25 to 0.85, and dev has fallen from 60.0% at step 0 to 30.0% at step 8."
    ) in warning(CLIMBING, [0.6, 0.5, 0.3])


def test_so_is_reward_that_has_reached_its_ceiling_unless_it_falls_too():
    rising, dev = [0.2, 0.3] * 6 + [0.9, 1.0] * 6, [0.3] * 6 + [0.5] + [0.1] * 3
    assert warning(rising + [0.9, 1.0] * 6, dev)
    assert warning(rising + [0.5, 0.6] * 6, dev) is None


def test_a_long_run_with_level_dev_accuracy_is_seldom_warned():
    rewards, warned = [step / 100 for step in range(100)], 0
    for seed in range(1000):
        dev = np.random.default_rng(seed).binomial(200, 0.5, 26) / 200
        warned += any(warning(rewards, dev[:seen]) for seen in range(1, 27))
    assert warned < 50


@pytest.mark.parametrize(
    ("rewards", "accuracies", "dev_size"),
    [
        (CLIMBING, [0.3, 0.5, 0.6], 200),
        (CLIMBING[::-1], [0.6, 0.5, 0.3], 200),
        (CLIMBING, [0.6, 0.5, 0.3], 10),
        ([0.1, 0.9, 0.1, 0.9, 0.2, 0.9, 0.2, 0.9], [0.6, 0.5, 0.3], 200),
        (CLIMBING[:1], [0.6], 200),
    ],
    ids=["both rise", "both fall", "dev is too small to tell", "reward is noise", "the start"],
)
def test_nothing_else_is_reported(rewards, accuracies, dev_size):
    assert warning(rewards, accuracies, dev_size) is None
