"""The caller's handle on a worker process with time and memory limits. `supervisor` runs in it."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nightschool.grading.sandbox import supervisor
from nightschool.types.verdict import UndecidedError

STALL_SECONDS = 300
"""The only limit on wall time, for a worker that is stopped or whose disk hangs."""

NO_WORKER = "the grader's worker process does not answer"


class LimitError(UndecidedError):
    """The work ran out of time or memory."""


class Worker:
    """A process that runs one function under limits. It starts on first use, and is thread-safe.

    `load` is a module-level function that the worker calls once, to import its libraries and get
    the function to run. `job` is the noun for the work in messages, such as "query".
    """

    def __init__(
        self,
        load: Callable[[], Callable[..., object]],
        job: str,
        cpu_seconds: float,
        megabytes: int,
    ) -> None:
        entry_point = f"{load.__module__}:{load.__name__}"
        self._arguments = [entry_point, job, str(cpu_seconds), str(megabytes)]
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, *arguments: str) -> Any:
        """The job's result for these arguments. Raises UndecidedError."""
        request = json.dumps(arguments).encode() + b"\n"
        self._disown_after_fork()
        with self._lock:
            # Try twice, since the worker may have been killed while it was idle.
            line = self._exchange(request) or self._exchange(request)
        if not line:
            raise UndecidedError(NO_WORKER)
        reply = json.loads(line)
        if "limit" in reply:
            raise LimitError(reply["limit"])
        return reply["result"]

    def stop(self) -> None:
        self._disown_after_fork()
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with process:  # Closes the pipes and collects the exit status.
                pass

    def _disown_after_fork(self) -> None:
        """In a forked process, leave the parent's worker to the parent."""
        if self._owner == os.getpid():
            return
        self._owner = os.getpid()
        process, self._process = self._process, None
        self._lock = threading.Lock()
        if process and process.stdin and process.stdout:
            process.stdin.close()
            process.stdout.close()
            process.poll()

    def _exchange(self, request: bytes) -> bytes:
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
            # Also stop after an interrupt, or the late reply would be taken for the next request's.
            if not line:
                self.stop()
        return line

    def _start(self) -> subprocess.Popen[bytes]:
        # -P keeps a user's own json.py or sympy.py out of the worker.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", supervisor.__name__, *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            env=os.environ | {"PYTHONHASHSEED": "0"},
        )
