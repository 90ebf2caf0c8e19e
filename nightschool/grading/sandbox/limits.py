"""Collecting a sandboxed program's output, and enforcing its limits on time, output and threads."""

import os
import selectors
import subprocess
import time
from contextlib import suppress

import psutil

from nightschool.config.graders import Sandbox
from nightschool.types.verdict import UndecidedError

MOST_THREADS = 64
TICK_SECONDS = 0.1
STALL_SECONDS = 600
"""How long a program may wait for a CPU or a disk. That time is outside its time limit."""

_READY = {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP}


def watch(
    process: subprocess.Popen[bytes], limits: Sandbox, until: bytes | None = None
) -> tuple[bytes, bytes, str | None]:
    """Wait for the process, and return its stdout, its stderr and any limit that it exceeded.

    With `until`, stop once stdout ends in that, and count only the time from now on.
    """
    assert process.stdout
    assert process.stderr
    outputs = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    meter, excess = _Meter(process.pid, limits, from_now=bool(until)), None
    with selectors.DefaultSelector() as pipes:
        for pipe in outputs:
            pipes.register(pipe, selectors.EVENT_READ)
        while not excess and (pipes.get_map() or not _ends_soon(process)):
            for key, _ in pipes.select(TICK_SECONDS) if pipes.get_map() else ():
                if chunk := os.read(key.fd, 1 << 16):
                    outputs[key.fd] += chunk
                else:
                    pipes.unregister(key.fd)
            if sum(map(len, outputs.values())) > limits.output_kilobytes << 10:
                excess = f"printed more than {limits.output_kilobytes:,} kB"
            elif until and outputs[process.stdout.fileno()].endswith(until):
                break
            else:
                excess = meter.excess()
    stdout, stderr = map(bytes, outputs.values())
    return stdout, stderr, excess


def _ends_soon(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(TICK_SECONDS)
    return process.returncode is not None


class _Meter:
    """Counts CPU time and sleep, but not waits for a CPU, so that load changes no verdict."""

    def __init__(self, pid: int, limits: Sandbox, *, from_now: bool = False) -> None:
        self._root = psutil.Process(pid)
        self._limits = limits
        self._started = self._read_at = time.monotonic()
        self._earlier = self._read()[0] if from_now else 0.0
        self._computing, self._asleep = self._earlier, 0.0

    def excess(self) -> str | None:
        now = time.monotonic()
        if now - self._read_at < TICK_SECONDS:
            return None
        self._read_at = now
        computing, threads, is_ready = self._read()
        if not is_ready and computing == self._computing:
            self._asleep += TICK_SECONDS
        self._computing = computing

        if computing - self._earlier + self._asleep > self._limits.seconds:
            return f"took more than {self._limits.seconds:g} s"
        if threads > MOST_THREADS:
            return f"started more than {MOST_THREADS} threads"
        if now - self._started > self._limits.seconds + STALL_SECONDS:
            raise UndecidedError("the machine was too busy to run the program")
        return None

    def _read(self) -> tuple[float, int, bool]:
        """The family's processor time and threads, and whether any of it wants to run."""
        computing, threads, is_ready = 0.0, 0, False
        for process in self._family():
            with suppress(psutil.Error), process.oneshot():
                computing += sum(process.cpu_times()[:2])
                threads += process.num_threads()
                is_ready |= process.status() in _READY
        return computing, threads, is_ready

    def _family(self) -> list[psutil.Process]:
        try:
            return [self._root, *self._root.children(recursive=True)]
        except psutil.Error:
            return []
