"""What ends a pool, and what it outlasts."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
import ray

from nightschool.core.errors import InputError, NightschoolError, TransientError, UnreachableError
from nightschool.engines.choose_engine import start_engine
from nightschool.flows.guardian import is_alive
from nightschool.types.sampling import Sampling

pytestmark = pytest.mark.xdist_group("cluster-faults")

HOT = Sampling(24, 1.5)


@pytest.fixture(autouse=True)
def one_sample_at_a_time(monkeypatch):
    monkeypatch.setattr("nightschool.engines.ray.pool.GATHERING_SECONDS", 0)


@pytest.mark.slow
def test_a_full_cluster_is_an_error_until_the_pool_that_fills_it_is_dropped(
    tiny, chat, asked, on_cluster
):
    def placed(pool):
        ray.get([worker.call for worker in pool.workers], timeout=120)
        return pool

    holder = placed(start_engine(tiny, chat, on_cluster()))
    with pytest.raises(TransientError, match=r"no room.*runtime\.cluster\.timeout"):
        next(start_engine(tiny, chat, on_cluster(timeout=1)).generate(asked, HOT))
    del holder
    placed(start_engine(tiny, chat, on_cluster()))


@pytest.mark.slow
def test_workers_that_never_load_are_given_up_on(tiny, chat, asked, on_cluster):
    pool = start_engine(tiny, chat, on_cluster(workers=1, retries=1, worker_timeout=0.01))
    with pytest.raises(NightschoolError, match=r"on loading the model.*worker_timeout"):
        next(pool.generate(asked, HOT))


@pytest.mark.slow
def test_a_model_comes_through_s3_and_a_batch_that_kills_workers_is_given_up_on(
    tiny, chat, asked, alone, on_cluster, bucket, tmp_path
):
    ours = shutil.copytree(tiny.location, tmp_path / "ours")
    sharing = {"store": f"s3://{bucket.name}", "cache": str(tmp_path / "node")}
    runtime = on_cluster(workers=1, retries=0, **sharing)
    pool = start_engine(replace(tiny, location=str(ours)), chat, runtime)
    shutil.rmtree(ours)
    assert dict(pool.generate(asked, HOT)) == dict(alone.generate(asked, HOT))

    samples = pool.generate(asked, HOT)
    next(samples)
    ray.kill(pool.workers[0].actor)
    with pytest.raises(NightschoolError, match=r"on one batch.*runtime\.cluster\.retries"):
        list(samples)


@pytest.mark.acceptance
def test_a_workers_own_error_comes_as_it_is(tiny, chat, asked, on_cluster, tmp_path):
    broken = shutil.copytree(tiny.location, tmp_path / "broken")
    (broken / "model.safetensors").unlink()
    pool = start_engine(replace(tiny, location=str(broken)), chat, on_cluster(workers=1))
    with pytest.raises(InputError, match=r"^\S+ lacks its weights"):
        next(pool.generate(asked, HOT))


@pytest.mark.acceptance
def test_a_frozen_worker_is_replaced(tiny, chat, asked, alone, on_cluster, until_loaded):
    pool = until_loaded(start_engine(tiny, chat, on_cluster(workers=1)))
    (frozen,) = pool.workers
    process = psutil.Process(ray.get(frozen.actor.__ray_call__.remote(lambda _: os.getpid())))
    process.suspend()
    begin = frozen.begin

    def long_ago(*arguments):
        begin(*arguments)
        frozen.since -= on_cluster().cluster.worker_timeout

    frozen.begin = long_ago
    assert dict(pool.generate(asked, HOT)) == dict(alone.generate(asked, HOT))
    assert frozen not in pool.workers
    psutil.wait_procs([process], timeout=60)
    assert not is_alive(process)


@pytest.mark.acceptance
def test_the_other_nodes_finish_the_work_of_one_that_is_lost(
    tiny, chat, asked, alone, cluster, on_cluster, until_loaded
):
    third = cluster.add_node(node_ip_address="127.0.0.1", num_cpus=1)
    pool = until_loaded(start_engine(tiny, chat, on_cluster(4)))
    before = set(pool.workers)
    samples = pool.generate(asked, HOT)
    first = next(samples)
    cluster.remove_node(third, allow_graceful=False)
    answers = [first, *samples]
    assert len(answers) == len(asked)
    assert dict(answers) == dict(alone.generate(asked, HOT))
    assert (len(before), len(before - set(pool.workers))) == (3, 1)


@pytest.mark.acceptance
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_head_that_is_lost_while_sampling_ends_the_process_with_an_error(
    fault, tiny, start_cluster
):
    with start_cluster({"num_cpus": 0}, {"num_cpus": 1}) as cluster:
        head = cluster.head_node.all_processes["gcs_server"][0].process
        runtime = {"ray_address": cluster.address, "cluster": {"timeout": 15}}
        script = f"""
import os, sys
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.types.sampling import Request, Sampling
from nightschool.core.errors import UnreachableError
from nightschool.models.checkpoint import Checkpoint

def sample():
    chat = ChatFormat.load({tiny!r}, "")
    pool = start_engine({tiny!r}, chat, RuntimeSettings.model_validate({runtime}))
    while True:
        list(pool.generate([Request(chat.prompt("1 + 2 + 3"))], Sampling(8, 1.0)))
        os.kill({head.pid}, {int(fault)})

try:
    sample()
except UnreachableError as error:
    print(error)
    sys.exit(error.exit_status)
"""
        try:
            done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=180)
        finally:
            head.kill()
    assert done.returncode == UnreachableError.exit_status, done.stderr.decode()
    assert b"Check that its head is running" in done.stdout
