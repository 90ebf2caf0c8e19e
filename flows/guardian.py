"""A small process that outlives a run, to end whatever the run leaves behind.

Nothing can be done on `kill -9` by the process that gets it. The guardian waits on a pipe, which
the system closes however the run ends, and knows the run's descendants by a variable in their
environment, since by then they are no longer its children.
"""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

GRACE_SECONDS = 5


def guard(lock: int) -> None:
    """Start the guardian. It shares the descriptor `lock`, so no new run starts until it ends."""
    mark = new_mark()
    waited_on, _open_until_we_end = os.pipe()
    subprocess.Popen(
        [sys.executable, "-P", __file__, mark],
        stdin=waited_on,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    )
    os.close(waited_on)
    os.environ[mark] = "1"


def new_mark() -> str:
    """The name of a variable by which `end_marked` knows a process and its descendants."""
    return f"NIGHTSCHOOL_RUN_{uuid.uuid4().hex}"


def end_marked(mark: str) -> None:
    for _ in range(3):  # One of them may have been starting another.
        end(_marked(mark))


def end(processes: Collection[psutil.Process]) -> None:
    """Terminate the processes, and kill those that are left after a grace period.

    They are not reaped, because DVC would take a lost exit status for success.
    """
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                stop(process)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _marked(mark: str) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if mark in process.environ():
                # A process that renames itself, as vLLM's do, overwrites its environment.
                found |= {process, *process.children(recursive=True)}
    return set(filter(is_alive, found))


@contextmanager
def ending_new_children() -> Iterator[None]:
    """On SIGTERM, SIGHUP or an error, end the processes that were started within this block.

    Ctrl-C reaches a whole process group, but `kill` reaches this process alone and would orphan a
    stage. After such a signal, KeyboardInterrupt is raised as for Ctrl-C.
    """
    older = set(psutil.Process().children(recursive=True))
    signalled = False

    def end_them() -> None:
        end(set(psutil.Process().children(recursive=True)) - older)

    def on_signal(*_: object) -> None:
        nonlocal signalled
        signalled = True
        end_them()

    # Under nohup, SIGHUP is ignored and must stay so.
    heeded = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, on_signal) for number in heeded}
    try:
        yield
    except BaseException:
        end_them()
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if signalled:
            raise KeyboardInterrupt


@contextmanager
def sparing_from_ctrl_c() -> Iterator[None]:
    """Block Ctrl-C in the processes started within this block. It would go to every child."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if __name__ == "__main__":
    sys.stdin.read()
    end_marked(sys.argv[1])
