"""The run's side of `stages/fork_server.py`, which spares each stage its imports."""

import json
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TextIO

from .guardian import sparing_from_ctrl_c

_STAGE = "nightschool.stages.process"


class ForkServer:
    def __init__(self, process: subprocess.Popen[bytes], lines: TextIO) -> None:
        self._process, self._lines = process, lines

    def is_ready(self) -> bool:
        """Wait for the imports. False if the server has declined to fork, or has died."""
        return self._has_started and self._process.poll() is None

    def run(self, stage: str, cwd: str, env: Mapping[str, str]) -> int:
        """The exit status of the stage. As in a shell, Ctrl-C is the stage's to answer."""
        request = json.dumps({"stage": stage, "cwd": cwd, "env": dict(env)})
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            print(request, file=self._lines, flush=True)
            return int(self._lines.readline() or self._process.wait() or 1)
        finally:
            signal.signal(signal.SIGINT, interrupt)

    @cached_property
    def _has_started(self) -> bool:
        return self._lines.readline() == "ready\n"


@contextmanager
def fork_server(libraries: Collection[str]) -> Iterator[ForkServer | None]:
    """Start the imports and return at once. None on macOS, where forking is not safe."""
    if sys.platform != "linux":
        yield None
        return
    ours, theirs = socket.socketpair()
    with theirs, sparing_from_ctrl_c():
        command = [
            sys.executable,
            "-P",
            "-m",
            _STAGE,
            "--fork-server",
            str(theirs.fileno()),
            *sorted(libraries),
        ]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
    with process, ours, ours.makefile("rw") as lines:
        try:
            yield ForkServer(process, lines)
        finally:
            process.kill()
