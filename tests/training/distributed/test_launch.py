"""Real ranks, given work that needs no trainer, and so starts quickly."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from nightschool.config.runtime import ParallelSettings, RuntimeSettings
from nightschool.core.console import say, tally
from nightschool.core.errors import InputError, TransientError
from nightschool.core.workspace import Workspace
from nightschool.flows.guardian import is_alive
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import barrier, broadcast, rank


@pytest.fixture
def on_two(tmp_path):
    def on_two(work, **settings):
        def recorded():
            (tmp_path / f"{os.getpid()}.pid").touch()
            barrier()
            return work()

        training = ParallelSettings(processes=2, **settings)
        runtime = RuntimeSettings(device="cpu", training=training)
        return on_ranks(recorded, Workspace(tmp_path), runtime)

    yield on_two
    assert [psutil.pid_exists(int(file.stem)) for file in tmp_path.glob("*.pid")] == [False] * 2


def test_one_process_is_this_one_even_beside_a_cluster(tmp_path):
    runtime = RuntimeSettings(ray_address="127.0.0.1:1")
    assert on_ranks(os.getpid, Workspace(tmp_path), runtime) == os.getpid()


def test_a_vllm_server_is_refused_beside_several_ranks():
    with pytest.raises(ValueError, match="can serve only one training process"):
        RuntimeSettings(vllm={"server": "http://127.0.0.1:1"}, training={"processes": 2})


@pytest.mark.slow
def test_a_follower_that_would_crash_as_it_leaves_spares_the_leader(on_two):
    def work():
        if rank():
            threading.Timer(1, os.abort).start()
        time.sleep(0 if rank() else 4)
        return "saved"

    assert on_two(work) == "saved"


@pytest.mark.slow
def test_the_leader_alone_is_heard_and_all_listen_on_loopback(on_two, capsys):
    def work():
        from nightschool.core.console import tally

        say(f"Rank {rank()} here.")
        tally["generated"] += 7
        return rank(), {each.laddr.ip for each in psutil.Process().net_connections()}

    before = tally["generated"]
    assert on_two(work) == (0, {"127.0.0.1"})
    assert tally["generated"] - before == 7
    assert capsys.readouterr().err == "  Rank 0 here.\n"


def test_an_error_in_any_rank_is_raised_as_it_is(on_two):
    def work():
        if rank() == 1:
            raise InputError("Only the second rank minds.")
        barrier()

    with pytest.raises(InputError, match=r"^Only the second rank minds\.$"):
        on_two(work)


@pytest.mark.acceptance
def test_an_error_that_cannot_be_pickled_keeps_its_words(on_two):
    def work():
        raise ValueError("It holds a generator.", (each for each in ()))

    with pytest.raises(RuntimeError, match=r"ValueError.*It holds a generator"):
        on_two(work)


@pytest.mark.acceptance
def test_a_rank_that_hangs_is_given_up_after_the_timeout(on_two):
    def work():
        if rank() == 0:
            os.kill(os.getpid(), signal.SIGSTOP)
        broadcast(None)

    with pytest.raises(TransientError, match=r"within the 0\.2 minutes of runtime\.training"):
        on_two(work, timeout_minutes=0.2)


@pytest.mark.slow
def test_killing_the_stage_leaves_no_rank_behind(tmp_path):
    script = """
import signal, time
from pathlib import Path
from nightschool.config.runtime import RuntimeSettings
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import rank
from nightschool.core.workspace import Workspace

def work():
    Path(f"{rank()}.started").touch()
    time.sleep(600)

signal.signal(signal.SIGINT, signal.SIG_IGN)  # As in a shell's background job.
on_ranks(work, Workspace(Path()), RuntimeSettings(device="cpu", training={"processes": 2}))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=environment) as stage:
        while stage.poll() is None and len(list(tmp_path.glob("*.started"))) < 2:
            time.sleep(0.1)
        ranks = psutil.Process(stage.pid).children(recursive=True)
        stage.kill()
    assert len(ranks) >= 2
    psutil.wait_procs(ranks, timeout=60)
    assert not any(map(is_alive, ranks))
