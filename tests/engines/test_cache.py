import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import islice

import pytest

from nightschool.engines.cache import CachedEngine
from nightschool.engines.embedded import EmbeddedEngine
from nightschool.engines.engine import Request, Sampling
from nightschool.models.folder import load_model
from nightschool.progress import tally

SAMPLING = Sampling(24, 1.0)


@pytest.fixture
def draw(tmp_path, tiny, chat):
    """Sample through a new engine, as a new process would. Gives the samples and how many are new."""

    def draw(count, sampling=SAMPLING, model="a", stop_after=None):
        engine = CachedEngine(tmp_path, model, lambda: EmbeddedEngine(load_model(tiny), chat, 4))
        requests = [Request(chat.prompt("1 + 2 + 3"), index) for index in range(count)]
        before = tally["generated"]
        samples = dict(islice(engine.generate(requests, sampling), stop_after))
        return samples, tally["generated"] - before

    return draw


def test_raising_the_count_draws_only_the_new_samples(draw):
    four, _ = draw(4)
    eight, drawn = draw(8)
    assert drawn == 4
    assert four.items() < eight.items()


def test_the_model_is_not_loaded_when_every_sample_is_known(draw, tmp_path):
    samples, _ = draw(4)
    engine = CachedEngine(tmp_path, "a", lambda: pytest.fail("the model was loaded"))
    assert dict(engine.generate(list(samples), SAMPLING)) == samples


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"temperature": 0.5}, {"top_p": 0.9}, {"max_tokens": 5}]
)
def test_other_settings_are_other_samples(draw, change):
    draw(2)
    assert draw(2, replace(SAMPLING, **change))[1] == 2


def test_other_weights_are_other_samples(draw):
    draw(2)
    assert draw(2, model="b")[1] == 2


def test_the_seed_does_not_matter_to_a_greedy_sample(draw):
    draw(1, Sampling(24, 0.0, seed=1))
    assert draw(1, Sampling(24, 0.0, seed=2))[1] == 0


def test_an_interrupted_run_keeps_what_it_finished(draw):
    draw(8, stop_after=3)
    assert draw(8)[1] == 5


def test_a_damaged_entry_is_drawn_again(draw, tmp_path):
    samples, _ = draw(4)
    with closing(sqlite3.connect(next(tmp_path.glob("*.sqlite")))) as database, database:
        database.execute("UPDATE samples SET entry = x'789c00' WHERE rowid = 1")
    assert draw(4) == (samples, 1)
    assert draw(4) == (samples, 0)


def test_a_damaged_file_starts_again(draw, tmp_path):
    samples, _ = draw(4)
    next(tmp_path.glob("*.sqlite")).write_bytes(b"not a database" * 500)
    assert draw(4) == (samples, 4)
    assert draw(4) == (samples, 0)
