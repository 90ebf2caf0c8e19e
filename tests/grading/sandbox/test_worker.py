import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nightschool.grading.math.grader import CPU_SECONDS, symbolic_worker
from nightschool.types.problem import Problem
from nightschool.types.verdict import UndecidedError

ENDLESS = r"\sqrt{2}^{9^{9^{9^{9}}}}"
GREEDY = r"x > 2^{2^{40}}"


@pytest.fixture
def worker():
    worker = symbolic_worker()
    yield worker
    worker.stop()


def started(worker):
    """The supervisor and its child."""
    before = set(psutil.Process().children(recursive=True))
    assert worker.ask("x+x", "2x")
    return set(psutil.Process().children(recursive=True)) - before


def assert_ended(processes):
    # A container may have no init to collect them, which leaves zombies.
    for _ in range(600):
        alive = psutil.wait_procs(processes, timeout=0.1)[1]
        if all(process.status() == psutil.STATUS_ZOMBIE for process in alive):
            return
    pytest.fail(f"still running: {alive}")


def run_python(script):
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)


def test_a_timeout_is_a_failure_and_the_next_answer_is_graded(graders):
    verdict = graders.grade(Problem("", r"\sqrt{3}"), rf"\boxed{{{ENDLESS}}}")
    assert (verdict.score, verdict.failed, verdict.extracted) == (0, True, ENDLESS)
    assert "processor time" in verdict.reason
    assert graders.grade(Problem("", r"\sqrt{3}"), r"\boxed{\frac{3}{\sqrt{3}}}").correct


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_running_out_of_memory_is_a_failure():
    worker = symbolic_worker(cpu_seconds=60, megabytes=4)
    with pytest.raises(UndecidedError, match="memory"):
        worker.ask("x > 1", GREEDY)
    assert worker.ask("x+x", "2x")
    worker.stop()


def test_time_without_the_processor_is_not_charged(worker):
    processes = started(worker)
    for process in processes:
        process.suspend()
    resume = threading.Timer(1.5 * CPU_SECONDS, lambda: [p.resume() for p in processes])
    resume.start()
    assert worker.ask(r"\sqrt{8}", r"2\sqrt{2}")
    assert all(process.is_running() for process in processes)


def test_threads_get_their_own_replies(worker):
    with ThreadPoolExecutor(8) as threads:
        replies = threads.map(lambda n: worker.ask(f"{n}x", f"x+{n - n % 2}x"), range(2, 42))
    assert list(replies) == [n % 2 == 1 for n in range(2, 42)]


def test_a_worker_killed_while_idle_is_replaced(worker):
    processes = started(worker)
    for process in processes:
        process.kill()
    assert worker.ask("x+x+x", "3x")


def test_no_process_outlives_a_caller_killed_mid_comparison():
    script = (
        "from nightschool.grading.math.grader import symbolic_worker\n"
        "symbols_agree = symbolic_worker().ask\n"
        "print(symbols_agree('x+x', '2x'), flush=True)\n"
        f"symbols_agree('x', {ENDLESS!r})"
    )
    with run_python(script) as caller:
        assert caller.stdout.readline() == "True\n"
        processes = psutil.Process(caller.pid).children(recursive=True)
        os.kill(caller.pid, signal.SIGKILL)
    assert len(processes) == 2
    assert_ended(processes)


def test_a_forked_caller_has_its_own_worker_and_neither_imports_sympy():
    script = (
        "import os, sys, psutil\n"
        "import nightschool.grading.graders\n"
        "from nightschool.grading.math.grader import symbolic_worker\n"
        "symbols_agree = symbolic_worker().ask\n"
        "symbols_agree('x+x', '2x')\n"
        "if os.fork() == 0:\n"
        "    print(symbols_agree('x+x+x', '3x'), len(psutil.Process().children()))\n"
        "    sys.exit()\n"
        "os.wait()\n"
        "print(symbols_agree('x', '3x'), 'sympy' in sys.modules)"
    )
    with run_python(script) as caller:
        assert caller.stdout.read() == "True 1\nFalse False\n"


def test_closing_the_graders_ends_their_worker(graders):
    before = set(psutil.Process().children(recursive=True))
    assert graders.grade(Problem("", "2x"), r"\boxed{x+x}").correct
    processes = set(psutil.Process().children(recursive=True)) - before
    assert processes
    graders.close()
    assert_ended(processes)
