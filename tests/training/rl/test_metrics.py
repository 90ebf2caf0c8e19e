import pytest

from nightschool.training.rl.metrics import reward_hacking

CLIMBING = [0.2, 0.3, 0.2, 0.3, 0.8, 0.9, 0.8, 0.9]


def warning(rewards, accuracies, dev_size=200):
    steps = [{"step": step, "reward": reward} for step, reward in enumerate(rewards, 1)]
    dev = [{"step": 4 * place, "accuracy": each} for place, each in enumerate(accuracies)]
    return reward_hacking(steps, dev, dev_size)


def test_reward_that_climbs_while_dev_falls_is_reported_from_the_best_step():
    assert (
        "Between steps 4 and 12, reward rose from 0.25 to 0.85, and dev fell from 60.0% to 30.0%."
    ) in warning([0.1] * 4 + CLIMBING, [0.5, 0.6, 0.5, 0.3])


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
