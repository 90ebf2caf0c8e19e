"""The process in which symbols are compared, under limits on time and memory.

    caller ── pipes ── supervisor ── fork ── judge

The supervisor imports sympy once and forks a judge, which answers one request a line. The kernel
kills a judge that passes its time limit, even inside a C loop, and the next is one fork away. The
limit counts processor time, so neither start-up nor a busy machine is charged to an answer. Both
processes end when their input closes, which it does however the caller dies.
"""

import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

_STDOUT = 1
_OUT_OF_MEMORY = 3


def supervise(cpu_seconds: float, megabytes: int) -> None:
    from nightschool.grading import symbolic  # Here, so that a caller never imports sympy.

    sys.stdout = sys.stderr  # A library's print must not be taken for a reply.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    symbolic.warm_up()
    failures = {
        -signal.SIGPROF: f"the comparison took more than {cpu_seconds:g} s of processor time",
        _OUT_OF_MEMORY: f"the comparison needed more than {megabytes} MB of memory",
    }
    while True:
        judge = os.fork()
        if judge == 0:
            _serve(symbolic.equivalent, cpu_seconds, megabytes << 20)
        status = os.waitstatus_to_exitcode(os.waitpid(judge, 0)[1])
        if status not in failures:
            return
        _reply(failures[status])


def _serve(equivalent: Callable[[str, str], bool], cpu_seconds: float, memory: int) -> NoReturn:
    # math-verify reports a MemoryError as "different", so the limit is checked on the peak, and
    # the kernel's wall stands at twice that.
    _limit_growth(2 * memory)
    for line in sys.stdin:
        peak = _peak_bytes()
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            same = equivalent(*json.loads(line))
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if _peak_bytes() - peak > memory:
            os._exit(_OUT_OF_MEMORY)
        _reply(same)
    os._exit(0)


def _limit_growth(size: int) -> None:
    limit = psutil.Process().memory_info().vms + size
    with suppress(ValueError, OSError):  # macOS refuses, as does Linux under a lower limit.
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _reply(message: bool | str) -> None:
    with suppress(BrokenPipeError):
        os.write(_STDOUT, json.dumps(message).encode() + b"\n")


if __name__ == "__main__":
    supervise(float(sys.argv[1]), int(sys.argv[2]))
