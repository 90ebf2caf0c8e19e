"""Running untrusted Python in a sandbox. It is safe to call from any thread."""

import inspect
import marshal
import math
import os
import platform
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import IO, NamedTuple

from nightschool.config.graders import Sandbox
from nightschool.core.errors import InputError
from nightschool.grading.sandbox import launcher, pair
from nightschool.grading.sandbox.bubblewrap import (
    confinement,
    find_bubblewrap,
    installed_packages,
    interpreter,
    python_environment,
)
from nightschool.grading.sandbox.limits import watch
from nightschool.grading.sandbox.seccomp import MACHINES, system_call_filter
from nightschool.types.verdict import UndecidedError

SCRATCH_MEGABYTES = 64
MOST_OPEN_FILES = 64

_LAUNCHER = inspect.getsource(launcher)
_INSTALL = "Install bubblewrap 0.7 or newer, as `apt install bubblewrap` does"


@dataclass(frozen=True)
class Run:
    stdout: str
    stderr: str
    status: int
    excess: str | None
    """The limit that stopped the program, in words such as "took more than 5 s", or None."""


class Job(NamedTuple):
    source: str
    stdin: bytes | None
    """With None, it is a pipe."""
    modules: Sequence[ModuleType] = ()
    """Modules of ours that the source imports, each listed after those that it imports."""
    forks: bool = False
    packages: bool = False
    """Whether the installed packages can be read and imported."""


def run_python(source: str, stdin: bytes, sandbox: Sandbox) -> Run:
    """Run a program. Raises InputError with no sandbox, and UndecidedError if the sandbox fails."""
    return _run(Job(source, stdin), sandbox, bubblewrap_for(sandbox))


def run_pair(
    roles: tuple[Callable[..., None], Callable[..., None]],
    modules: Sequence[ModuleType],
    stdin: bytes,
    sandbox: Sandbox,
) -> Run:
    """Run a trusted and an untrusted function of `modules` in one sandbox, as `pair.split` says.

    They share the limits on time and output, and each has the limit on memory.
    """
    bubblewrap = bubblewrap_for(sandbox)
    imports = (f"from {each.__module__} import {each.__name__}" for each in (pair.split, *roles))
    steps = system_call_filter(platform.machine()) if bubblewrap else b""
    call = f"split({roles[0].__name__}, {roles[1].__name__}, {steps!r})"
    job = Job("\n".join([*imports, call]), stdin, (pair, *modules), forks=True)
    return _run(job, sandbox, bubblewrap)


def bubblewrap_for(sandbox: Sandbox) -> str | None:
    return None if sandbox.unsafe_no_sandbox else require_sandbox()


def require_sandbox() -> str:
    """The path of bubblewrap, after a trial run. Raises InputError if it does not work here."""
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        raise _refusal("it needs Linux on x86-64 or Arm64", "Use such a machine")
    if bubblewrap := find_bubblewrap():
        return _tried(bubblewrap)
    raise _refusal("bwrap is not on PATH", _INSTALL)


@cache
def _tried(bubblewrap: str) -> str:
    try:
        _run(Job("", b""), Sandbox(), bubblewrap)
    except UndecidedError as error:
        cure = f"{_INSTALL}, and let it make user namespaces, which containers often forbid"
        raise _refusal(str(error), cure) from None
    return bubblewrap


def _refusal(cause: str, cure: str) -> InputError:
    return InputError(
        f"A model's code has no sandbox: {cause}. {cure}. Or set unsafe_no_sandbox to "
        "true, in the source's `code` or episodes.python, or in prompt.tools.python (`grade` has "
        "--unsafe-no-sandbox), "
        "which lets a model's programs read, change and send whatever you can."
    )


def _run(job: Job, sandbox: Sandbox, bubblewrap: str | None) -> Run:
    with running(job, sandbox, bubblewrap) as process:
        stdout, stderr, excess = watch(process, sandbox)
    return Run(_text(stdout), _text(after_start(stderr)), process.returncode, excess)


@contextmanager
def running(
    job: Job, sandbox: Sandbox, bubblewrap: str | None
) -> Iterator[subprocess.Popen[bytes]]:
    """The job's process, which is killed with all that it started on leaving the context."""
    with ExitStack() as stack:
        try:
            process = stack.enter_context(_start(stack, job, sandbox, bubblewrap))
        except OSError as error:
            raise UndecidedError(f"Python did not start ({error.strerror})") from None
        stack.callback(_kill_group, process)
        yield process


def after_start(stderr: bytes) -> bytes:
    """The program's own part of stderr. Raises UndecidedError if it never ran."""
    complaint, started, own = stderr.partition(launcher.STARTED)
    if not started:
        raise UndecidedError(f"Python did not start ({' '.join(_text(complaint).split())[:200]})")
    return own


def _start(
    stack: ExitStack, job: Job, sandbox: Sandbox, bubblewrap: str | None
) -> subprocess.Popen[bytes]:
    modules = [(module.__name__, _bytecode(module)) for module in job.modules]
    launch = marshal.dumps((_kernel_limits(sandbox), modules, job.source))
    descriptors = [_holding(stack, launch).fileno()]
    # No site-packages, no modules from the current folder, no bytecode files, and UTF-8.
    command = [str(interpreter()), "-SPB", "-Xutf8", "-c", _LAUNCHER, str(descriptors[0])]
    folder, packages = None, installed_packages() if job.packages else []
    if bubblewrap:
        steps = system_call_filter(platform.machine(), may_fork=job.forks)
        descriptors.append(_holding(stack, steps).fileno())
        confined = confinement(bubblewrap, SCRATCH_MEGABYTES << 20, descriptors[1], packages)
        command = [*confined, *command]
    else:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE if job.stdin is None else _holding(stack, job.stdin),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=descriptors,
        cwd=folder,
        env=python_environment(packages),
        start_new_session=True,
    )


@cache
def _bytecode(module: ModuleType) -> bytes:
    source, name = inspect.getsource(module), f"<{module.__name__}>"
    return marshal.dumps(compile(source, name, "exec", dont_inherit=True))


def _holding(stack: ExitStack, content: bytes) -> IO[bytes]:
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def _kernel_limits(sandbox: Sandbox) -> dict[int, int]:
    return {
        resource.RLIMIT_AS: sandbox.megabytes << 20,
        # `watch` enforces the time limit. This is a backstop in case the watcher is killed.
        resource.RLIMIT_CPU: math.ceil(sandbox.seconds) + 5,
        resource.RLIMIT_FSIZE: SCRATCH_MEGABYTES << 20,
        resource.RLIMIT_NOFILE: MOST_OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _text(output: bytes) -> str:
    return output.decode(errors="replace")
