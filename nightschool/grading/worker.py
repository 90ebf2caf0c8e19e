"""The caller's side of the process that compares symbols. `judge` is the other side."""

import atexit
import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache

from nightschool.grading import judge
from nightschool.grading.boxed import UndecidedError

CPU_SECONDS = 1.0
MEGABYTES = 512
STALL_SECONDS = 300
"""The only limit on wall time, for a worker that is stopped or whose disk hangs."""

NO_WORKER = "the process that compares expressions does not answer"


class Worker:
    """Starts on first use. Threads take turns with it."""

    def __init__(self, cpu_seconds: float = CPU_SECONDS, megabytes: int = MEGABYTES) -> None:
        self._limits = [str(cpu_seconds), str(megabytes)]
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def agree(self, reference: str, answer: str) -> bool:
        """Whether two expressions are the same. Raises UndecidedError at a limit."""
        request = json.dumps([reference, answer]).encode() + b"\n"
        with self._lock:
            # A worker that was killed while idle is no fault of this answer.
            line = self._ask(request) or self._ask(request)
        if not line:
            raise UndecidedError(NO_WORKER)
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
        process = self._process = self._process or self._start()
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

    def _start(self) -> subprocess.Popen[bytes]:
        # -P keeps a user's own json.py or sympy.py out of the worker.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", judge.__name__, *self._limits],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            env=os.environ | {"PYTHONHASHSEED": "0"},
        )


_worker = Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=_worker.disown)

symbols_agree = lru_cache(maxsize=4096)(_worker.agree)
"""Remembered, since the rollouts of one problem repeat the same few answers."""
