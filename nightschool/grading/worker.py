"""The process in which symbols are compared, under limits on time and memory.

    caller ── pipes ── supervisor ── fork ── judge

The supervisor imports sympy once and forks a judge, which answers one request a line. The kernel
kills a judge that passes its limit, even inside a C loop, and the next is one fork away. The limit
counts processor time, so neither start-up nor a busy machine is charged to an answer. Both
processes end when their input closes, which it does however the caller dies.
"""

import atexit
import json
import os
import resource
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache

from nightschool.grading.boxed import UndecidedError

CPU_SECONDS = 1.0
MEMORY_BYTES = 1 << 30
STALL_SECONDS = 300
"""The only limit on wall time, for a worker that is stopped or whose disk hangs."""

_STDOUT = 1
_OUT_OF_MEMORY = 3
_FAILURES = {
    -signal.SIGPROF: f"the comparison took more than {CPU_SECONDS:g} s of processor time",
    _OUT_OF_MEMORY: f"the comparison needed more than {MEMORY_BYTES >> 20} MB of memory",
}


class Worker:
    """The caller's side. It starts on first use, and threads take turns with it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def agree(self, reference: str, answer: str) -> bool:
        """Whether two expressions are the same. Raises UndecidedError at a limit."""
        request = json.dumps([reference, answer]).encode() + b"\n"
        with self._lock:
            # A worker that was killed while idle is no fault of this answer.
            line = self._ask(request) or self._ask(request)
        if not line:
            raise UndecidedError("the process that compares expressions does not answer")
        reply = json.loads(line)
        if isinstance(reply, str):
            raise UndecidedError(reply)
        return bool(reply)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with process:  # Closes the pipes and collects the exit status.
                pass

    def disown(self) -> None:
        """After a fork, leave the parent's worker to the parent."""
        process, self._process = self._process, None
        self._lock = threading.Lock()
        if process and process.stdin and process.stdout:
            process.stdin.close()
            process.stdout.close()
            process.poll()

    def _ask(self, request: bytes) -> bytes:
        process = self._process = self._process or _start()
        assert process.stdin
        assert process.stdout
        line = b""
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(request)
                replies = select.poll()
                replies.register(process.stdout, select.POLLIN)
                if replies.poll(STALL_SECONDS * 1000):
                    line = process.stdout.readline()
        finally:
            # After an interrupt too, or the late reply would answer the next request.
            if not line:
                self.stop()
        return line


def _start() -> subprocess.Popen[bytes]:
    # -P keeps a user's own math.py or json.py out of the worker.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "nightschool.grading.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
        env=os.environ | {"PYTHONHASHSEED": "0"},
    )


def _supervise() -> None:
    from nightschool.grading import symbolic

    sys.stdout = sys.stderr  # A library's print must not be taken for a reply.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    symbolic.warm_up()
    _limit_memory()
    while True:
        judge = os.fork()
        if judge == 0:
            try:
                for line in sys.stdin:
                    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
                    same = symbolic.equivalent(*json.loads(line))
                    signal.setitimer(signal.ITIMER_PROF, 0)
                    _reply(same)
            except MemoryError:
                os._exit(_OUT_OF_MEMORY)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(judge, 0)[1])
        if status not in _FAILURES:
            return
        _reply(_FAILURES[status])


def _limit_memory() -> None:
    import psutil

    limit = psutil.Process().memory_info().vms + MEMORY_BYTES
    with suppress(ValueError, OSError):  # macOS refuses, as does Linux under a lower limit.
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def _reply(message: bool | str) -> None:
    with suppress(BrokenPipeError):
        os.write(_STDOUT, json.dumps(message).encode() + b"\n")


_worker = Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=_worker.disown)

symbols_agree = lru_cache(maxsize=4096)(_worker.agree)
"""Remembered, since the rollouts of one problem repeat the same few answers."""

if __name__ == "__main__":
    _supervise()
