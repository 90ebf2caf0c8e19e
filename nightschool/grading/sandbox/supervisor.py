"""The process in which symbols are compared or queries run, under limits on time and memory.

    caller ── pipes ── supervisor ── fork ── child

The supervisor imports its library once and forks a child, which answers one request a line. The
kernel kills a child that passes its time limit, even inside a C loop, and the next is one fork
away. The limit counts processor time, so neither start-up nor a busy machine is charged to an
answer. Both processes end when their input closes, which it does however the caller dies.
"""

import json
import os
import pkgutil
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

_STDOUT = 1
_OUT_OF_MEMORY = 3


def supervise(entry_point: str, job: str, cpu_seconds: float, megabytes: int) -> None:
    sys.stdout = sys.stderr  # A library's print must not be taken for a reply.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    work = pkgutil.resolve_name(entry_point)()
    failures = {
        -signal.SIGPROF: f"the {job} took more than {cpu_seconds:g} s of processor time",
        _OUT_OF_MEMORY: f"the {job} needed more than {megabytes} MB of memory",
    }
    while True:
        child = os.fork()
        if child == 0:
            _serve(work, cpu_seconds, megabytes << 20)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status not in failures:
            return
        _reply(limit=failures[status])


def _serve(work: Callable[..., object], cpu_seconds: float, memory: int) -> NoReturn:
    # math-verify reports a MemoryError as "different", so the limit is checked against peak memory
    # afterwards. The kernel's hard limit is set at twice that.
    _limit_growth(2 * memory)
    for line in sys.stdin:
        peak = _peak_bytes()
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            result = work(*json.loads(line))
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if _peak_bytes() - peak > memory:
            os._exit(_OUT_OF_MEMORY)
        _reply(result=result)
    os._exit(0)


def _limit_growth(size: int) -> None:
    limit = psutil.Process().memory_info().vms + size
    with suppress(ValueError, OSError):  # macOS refuses, as does Linux under a lower limit.
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _reply(**message: object) -> None:
    with suppress(BrokenPipeError):
        os.write(_STDOUT, json.dumps(message).encode() + b"\n")


if __name__ == "__main__":
    supervise(sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4]))
