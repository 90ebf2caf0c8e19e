"""A pool on a real cluster, against one engine in this process."""

import os
import signal
from collections import Counter, deque

import pytest
import ray

from nightschool.engines.cache import CachedEngine
from nightschool.engines.choose_engine import sampled_with, start_engine
from nightschool.engines.ray.pool import REFILLS, Batch, Worker, batches
from nightschool.evaluation.speed import tokens_per_second
from nightschool.types.sampling import Request, Sampling

pytestmark = pytest.mark.xdist_group("cluster")

BATCH = 4
HOT = Sampling(24, 1.5, seed=3)


@pytest.fixture(scope="module")
def pool(tiny, chat, on_cluster, until_loaded):
    pool = start_engine(tiny, chat, on_cluster(BATCH))
    yield until_loaded(pool)
    pool.close()


@pytest.fixture
def sent(monkeypatch):
    """Each worker that is given a batch, with that batch's requests."""
    sent, begin = [], Worker.begin

    def noting(worker, batch, sampling):
        sent.append((worker, set(batch.owed)))
        begin(worker, batch, sampling)

    monkeypatch.setattr(Worker, "begin", noting)
    return sent


@pytest.mark.parametrize(
    ("total", "workers", "sizes"),
    [(0, 2, []), (1, 2, [1]), (7, 2, [3, 4]), (20, 2, [10, 10]), (21, 2, [5, 5, 5, 6])],
)
def test_batches_are_bounded_and_even(total, workers, sizes):
    asked = [Request((number % 3,), number) for number in range(total)]
    made = batches(asked * 2, workers, most=10)
    assert [len(batch) for batch in made] == sizes
    assert [each for batch in made for each in batch] == sorted(asked, key=lambda r: r.prompt)


@pytest.mark.parametrize(
    ("owed", "losses", "its_losses", "taken"),
    [({1, 2}, 0, 0, {7, 8}), ({1, 2, 3}, 0, 0, set()), ({1}, 1, 0, set()), ({1}, 0, 1, set())],
)
def test_a_batch_is_topped_up_if_there_is_room_and_no_loss(owed, losses, its_losses, taken):
    batch, waiting = Batch(set(owed), losses), deque([Batch({7, 8}, its_losses)])
    assert batch.top_up(waiting, most=4) == taken
    assert (batch.owed, len(waiting)) == (owed | taken, 0 if taken else 1)


@pytest.mark.slow
def test_a_worker_gets_more_before_it_runs_out(pool, alone, asked, sent, monkeypatch):
    monkeypatch.setattr("nightschool.engines.ray.pool.GATHERING_SECONDS", 0)
    assert dict(pool.generate(asked, HOT)) == dict(alone.generate(asked, HOT))
    assert len(asked) > 2 * REFILLS * BATCH
    assert len(sent) == 2


@pytest.mark.parametrize("sampling", [Sampling(24, 0.0), HOT])
@pytest.mark.slow
def test_two_nodes_give_the_samples_of_one_process(sampling, pool, alone, asked, sent):
    answers = list(pool.generate(asked + asked[:5], sampling))
    assert len(answers) == len(asked)
    assert dict(answers) == dict(alone.generate(asked, sampling))
    assert len({worker for worker, _ in sent}) == 2
    assert max(len(batch) for _, batch in sent) <= REFILLS * BATCH


@pytest.mark.slow
def test_a_call_that_is_abandoned_has_no_say_in_the_small_ones_after_it(
    pool, alone, asked, monkeypatch
):
    monkeypatch.setattr("nightschool.engines.ray.pool.GATHERING_SECONDS", 0)
    abandoned = pool.generate(asked, Sampling(24, 1.0))
    next(abandoned)
    assert list(pool.generate([], HOT)) == []
    for few in (asked[:1], asked[:3], asked[-2:]):
        assert dict(pool.generate(few, HOT)) == dict(alone.generate(few, HOT))


@pytest.mark.slow
def test_speed_is_that_of_one_worker_and_names_its_machine(pool, asked, sent, on_cluster):
    tokens_per_second(pool, asked[0], HOT, trials=2)
    assert len({worker for worker, _ in sent}) == 1
    assert sampled_with(on_cluster())["machine"].startswith("1 core of ")


@pytest.mark.slow
def test_killing_a_worker_loses_and_repeats_nothing(
    pool, alone, asked, sent, tmp_path, monkeypatch
):
    monkeypatch.setattr("nightschool.engines.ray.pool.GATHERING_SECONDS", 0)
    own_id = lambda _: os.getpid()  # noqa: E731 (Ray sends a lambda by value)
    ids = {worker: ray.get(worker.actor.__ray_call__.remote(own_id)) for worker in pool.workers}
    samples = CachedEngine(tmp_path, "model", lambda: pool).generate(asked, HOT)
    first, sample = next(samples)
    only_cached = CachedEngine(tmp_path, "model", pytest.fail)
    assert list(only_cached.generate([first], HOT)) == [(first, sample)]

    victim, its_batch = next((worker, batch) for worker, batch in sent if first in batch)
    os.kill(ids[victim], signal.SIGKILL)
    answers = [(first, sample), *samples]

    assert len(answers) == len(asked)
    assert dict(answers) == dict(alone.generate(asked, HOT))
    assert dict(only_cached.generate(asked, HOT)) == dict(answers)
    times_sent = Counter(request for _, batch in sent for request in batch)
    again = {request for request, times in times_sent.items() if times > 1}
    assert again
    assert again <= its_batch - {first}
    assert victim not in pool.workers
    assert len(pool.workers) == 2
