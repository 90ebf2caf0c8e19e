"""A sandboxed interpreter that stays alive from one request to the next."""

import json
import subprocess
from contextlib import ExitStack, suppress

from nightschool.config.graders import Sandbox
from nightschool.grading.sandbox import pair
from nightschool.grading.sandbox.limits import watch
from nightschool.grading.sandbox.run import Job, after_start, bubblewrap_for, running

_END = b"\0end of output\0"

# The requests are read from a copy of stdin, so that a program that reads stdin gets none of them.
_SERVE = f"""
def serve(handle):
    import io, json, os, sys
    requests, sys.stdin = open(os.dup(0), "rb"), io.StringIO()
    os.dup2(1, 2)
    for line in requests:
        handle(json.loads(line))
        sys.__stdout__.flush()
        sys.__stderr__.flush()
        os.write(1, {_END!r})
serve(handle)
"""


class Session:
    """Runs `source`, which defines `handle(request)`. It starts at the first request.

    The sandbox dies with the thread that started it.
    """

    def __init__(
        self, source: str, sandbox: Sandbox, lifetime: float, *, for_libraries: bool = False
    ) -> None:
        """`lifetime` is the most seconds of processor time for all requests together.

        With `for_libraries`, the source may import installed packages, and fork.
        """
        self._sandbox, self._stack = sandbox, ExitStack()
        self._job = Job(
            source + _SERVE,
            stdin=None,
            modules=(pair,) if for_libraries else (),
            forks=for_libraries,
            packages=for_libraries,
        )
        self._lifetime = sandbox.model_copy(update={"seconds": lifetime})
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def ask(self, request: object, seconds: float | None = None) -> tuple[str, str | None]:
        """What the request printed, and why the interpreter stopped if it did.

        The next request then starts another. Raises UndecidedError if the sandbox fails.
        """
        is_new, is_answered = not self._process, False
        limits = self._sandbox.model_copy(update={"seconds": seconds or self._sandbox.seconds})
        try:
            process = self._process = self._process or self._stack.enter_context(
                running(self._job, self._lifetime, bubblewrap_for(limits))
            )
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(request).encode() + b"\n")
                process.stdin.flush()
            stdout, stderr, excess = watch(process, limits, until=_END)
            if is_new:
                stderr = after_start(stderr)
            is_answered = stdout.endswith(_END) and not excess
        finally:
            if not is_answered:
                self.close()
        output = (stdout.removesuffix(_END) + stderr).decode(errors="replace")
        return output, None if is_answered else excess or "ended"

    def close(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._stack.close()
