"""Every hog is bounded, and every target is the test's own, in case a limit fails."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from nightschool.config.graders import Sandbox
from nightschool.config.stages.data import Source
from nightschool.core.errors import InputError
from nightschool.grading.code.grader import check_sandbox
from nightschool.grading.sandbox.run import run_python

BUSY = "import time\nwhile time.process_time() < 4: pass\nprint('done')"


@pytest.fixture
def run(sandbox):
    return lambda source, **limits: run_python(source, b"", Sandbox(**limits))


def unconfined(source, **limits):
    return run_python(source, b"", Sandbox(unsafe_no_sandbox=True, **limits))


def test_a_program_has_input_threads_a_scratch_folder_and_the_standard_library(sandbox):
    source = (
        "import asyncio, decimal, hashlib, sqlite3, threading, zlib\n"
        "open('note', 'w').write(input())\n"
        "asyncio.run(asyncio.sleep(0))\n"
        "threading.Thread(target=lambda: print(open('note').read())).start()\n"
        "exit(3)"
    )
    run = run_python(source, "é\n".encode(), Sandbox())
    assert (run.stdout, run.stderr, run.status, run.excess) == ("é\n", "", 3, None)
    assert run_python("import os; print(os.listdir())", b"", Sandbox()).stdout == "[]\n"


@pytest.mark.parametrize(
    "source",
    [BUSY, "import time; time.sleep(60)", f"import os; os.close(1); os.close(2)\n{BUSY}"],
    ids=["loop", "sleep", "loop without pipes"],
)
def test_time_is_limited(run, source):
    stopped = run(source, seconds=0.3)
    assert (stopped.excess, stopped.stdout) == ("took more than 0.3 s", "")


def test_memory_is_limited(run):
    source = "print(len(bytearray(200 << 20)))"
    assert run(source, megabytes=128).stderr.endswith("MemoryError\n")
    assert run(source, megabytes=400).status == 0


def test_a_program_cannot_raise_its_limits(run):
    source = "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"
    assert "not allowed to raise" in run(source).stderr


def test_output_is_limited(run):
    stopped = run("for _ in range(5000): print('x' * 999)", output_kilobytes=10)
    assert stopped.excess == "printed more than 10 kB"
    assert len(stopped.stdout) < 100_000


def test_the_scratch_folder_is_limited(run):
    source = "for n in range(10):\n  with open(str(n), 'wb') as f: f.write(bytes(10 << 20))"
    assert "No space left" in run(source).stderr


@pytest.mark.parametrize(
    "source",
    [
        "for _ in range(3): os.fork()",
        "os.posix_spawn(sys.executable, ['python', '-V'], {})",
        "import subprocess; subprocess.run([sys.executable, '-V'])",
        "os.memfd_create('uncounted')",
    ],
)
def test_no_other_process_starts_and_no_memory_goes_uncounted(run, source):
    assert "PermissionError" in run(f"import os, sys\n{source}").stderr


def test_threads_are_limited(run):
    source = (
        "import threading, time\n"
        "threading.stack_size(1 << 18)\n"
        "for _ in range(100): threading.Thread(target=time.sleep, args=[60]).start()"
    )
    assert run(source).excess == "started more than 64 threads"


def test_files_outside_can_be_neither_read_nor_written(run, tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    read, write = f"print(open({str(secret)!r}).read())", f"open({str(secret)!r}, 'w')"
    assert unconfined(read).stdout == "hidden\n"
    for source in read, write, f"open({__file__!r})":
        assert "FileNotFoundError" in run(source).stderr
    assert secret.read_text() == "hidden"


def test_all_but_the_scratch_folder_is_read_only(run):
    source = "import os; print([os.access(p, os.W_OK) for p in ('/', os.__file__, '.')])"
    assert run(source).stdout == "[False, False, True]\n"


def test_the_environment_and_other_processes_are_hidden(run, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hidden")
    assert run("import os; print('MY_TOKEN' in os.environ, 'HOME' in os.environ)").stdout == (
        "False False\n"
    )
    assert "ProcessLookupError" in run(f"import os; os.kill({os.getpid()}, 0)").stderr


def test_a_listener_on_loopback_is_out_of_reach(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"import socket; socket.socket().connect({listener.getsockname()})"
        assert run(source).status == 1
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert unconfined(source).status == 0


def test_a_program_ends_with_its_caller(sandbox):
    script = (
        "from nightschool.config.graders import Sandbox\n"
        "from nightschool.grading.sandbox.run import require_sandbox, run_python\n"
        "print(require_sandbox(), flush=True)\n"
        "run_python('import time; time.sleep(200)', b'', Sandbox(seconds=200))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as caller:
        caller.stdout.readline()
        while len(family := psutil.Process(caller.pid).children(recursive=True)) < 3:
            with pytest.raises(subprocess.TimeoutExpired):
                caller.wait(0.05)
        while "python" not in family[-1].name():
            with pytest.raises(subprocess.TimeoutExpired):
                caller.wait(0.05)
        caller.kill()
    assert_ended(family)


def assert_ended(processes):
    for _ in range(600):
        with suppress(psutil.NoSuchProcess):
            alive = psutil.wait_procs(processes, timeout=0.1)[1]
            if all(process.status() == psutil.STATUS_ZOMBIE for process in alive):
                return
    pytest.fail(f"still running: {alive}")


def test_without_the_sandbox_the_limits_hold_and_children_are_ended(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    note = tmp_path / "child"
    source = (
        "import os, time\n"
        "if child := os.fork():\n"
        f"    open({str(note)!r}, 'w').write(str(child))\n"
        "time.sleep(200)"
    )
    assert unconfined(source, seconds=0.5).excess == "took more than 0.5 s"
    with suppress(psutil.NoSuchProcess):
        assert_ended([psutil.Process(int(note.read_text()))])


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the cause is the system")
def test_a_missing_or_broken_sandbox_is_refused_with_its_cause(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    code = Source(path="a", grader="code")
    with pytest.raises(InputError, match=r"bwrap is not on PATH.*unsafe_no_sandbox"):
        check_sandbox([code])
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(InputError, match=r"bwrap: No permissions.*user namespaces"):
        run_python("", b"", Sandbox())
    check_sandbox(
        [Source(path="a"), Source(path="b", grader="code", code={"unsafe_no_sandbox": True})]
    )
