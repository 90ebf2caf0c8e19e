"""The arithmetic of timing, on a clock that only the engine moves."""

import pytest

from nightschool.engines.cache import CachedEngine, cache_name, files_of_other_models
from nightschool.evaluation import speed
from nightschool.types.sampling import Request, Sample, Sampling


class Clockwork:
    """Takes 5 s to begin and 20 ms for each token, and is held up on some of its calls."""

    def __init__(self, answer_length, held_up=()):
        self.now, self.calls, self.answer_length, self.held_up = 0.0, 0, answer_length, held_up

    def generate(self, requests, sampling):
        length = min(self.answer_length, sampling.max_tokens)
        self.now += 5 + 0.02 * length + 9 * (self.calls in self.held_up)
        self.calls += 1
        yield requests[0], Sample((0,) * length, "", "stop")


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        (Clockwork(30), 50),
        (Clockwork(900), 50),
        (Clockwork(30, {0, 2, 3}), 50),
        (Clockwork(1), None),
    ],
)
def test_speed_leaves_out_set_up_and_disturbed_trials(engine, expected, monkeypatch):
    monkeypatch.setattr(speed, "perf_counter", lambda: engine.now)
    rate = speed.tokens_per_second(engine, Request((1, 2)), Sampling(64, 0), trials=2)
    assert rate == pytest.approx(expected)


def test_a_measurement_is_made_once_and_freed_with_the_models_samples(tmp_path):
    def measured(content, key, value):
        engine = CachedEngine(tmp_path, cache_name(content * 64, "form"), lambda: Clockwork(3))
        list(engine.generate([Request((1,))], Sampling(8, 0)))
        return engine.measured(lambda: key, lambda _: value)

    assert [measured("a", "here", 1), measured("a", "here", 2), measured("a", "there", 3)] == [
        1,
        1,
        3,
    ]
    for file in tmp_path.glob("*.json"):
        file.write_text("damaged")
    assert measured("a", "here", 4) == 4

    first = set(tmp_path.iterdir())
    assert measured("b", "here", 5) == 5
    (tmp_path / "served").mkdir()
    assert set(files_of_other_models(tmp_path, ["b" * 64])) == first
