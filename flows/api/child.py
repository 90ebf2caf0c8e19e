"""Calling a function in a child process, which leaves the caller's process as it was.

A run changes directory, sets variables and signal handlers, redirects stdout, and has Prefect read
its settings once and for all. The child is a new interpreter that never imports the caller's main
module, so a script needs no `if __name__` guard.
"""

import codecs
import locale
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, TypeVar

from nightschool.core import errors
from nightschool.core.errors import NightschoolError
from nightschool.core.text import printable

from ..entry import expected_failure, set_up_process
from ..guardian import end_marked, new_mark, sparing_from_ctrl_c

T = TypeVar("T")

_Reply = tuple[Any, Exception | None]
"""What the work returned, and what it raised."""

_POLL_SECONDS = 0.05


def call_in_child(work: Callable[[], T], folder: Path | None) -> T:
    """Return what `work` returns in a child that starts in `folder`, or raise what it raises.

    The work and its result are pickled. All that the child prints goes to `sys.stderr`. After a
    KeyboardInterrupt the child may tidy up as a command does after Ctrl-C, and a second kills it.
    """
    child = _Child()
    try:
        child.start(work, folder)
        child.wait()
    except BaseException:
        child.requests.close()
        child.wait()
        raise
    finally:
        child.end()
    result: T = child.result()
    return result


class _Child:
    def __init__(self) -> None:
        self._mark = new_mark()
        self._their_requests, self.requests = Pipe(duplex=False)
        """The child stops its work when this is closed, as it also is when the caller dies."""
        self._replies, self._their_replies = Pipe(duplex=False)
        self._process: subprocess.Popen[bytes] | None = None
        self._reply: _Reply | None = None
        self._decoder = codecs.getincrementaldecoder(locale.getpreferredencoding())("replace")
        self._open: list[Any] = []

    def start(self, work: Callable[[], object], folder: Path | None) -> None:
        # Progress bars need the terminal itself. A notebook's stderr is no file, and its kernel
        # sets FORCE_COLOR, under which the bars would be drawn all the same.
        at_terminal = sys.stderr is sys.__stderr__ and os.isatty(2)
        variables = {k: v for k, v in os.environ.items() if at_terminal or k != "FORCE_COLOR"}
        ends = [self._their_requests.fileno(), self._their_replies.fileno()]
        with self._their_requests, self._their_replies, sparing_from_ctrl_c():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, ends)],
                cwd=folder,
                env=variables | {self._mark: "1"},
                stdin=subprocess.DEVNULL,
                stdout=2 if at_terminal else subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=ends,
                start_new_session=True,  # Or Ctrl-C would reach it twice.
            )
            self._open = [each for each in (self._replies, self._process.stdout) if each]
        with suppress(BrokenPipeError):  # It has died, and `result` says so.
            self.requests.send(work)

    def wait(self) -> None:
        """Relay its output until it has ended, in this thread, as a notebook's cell needs."""
        while self._process and self._process.poll() is None:
            self._read(_POLL_SECONDS)  # What it leaves behind may hold the pipes open.
        while self._read(0):
            pass

    def end(self) -> None:
        """End it and whatever it has started, without waiting for its guardian to do so."""
        if self._process:
            with self._process:
                self._process.kill()
                end_marked(self._mark)
        self.requests.close()
        self._replies.close()

    def result(self) -> Any:
        if self._reply is None:
            status = self._process and self._process.returncode
            raise NightschoolError(
                f"Nightschool's process was stopped before it had finished, with status {status}. "
                "Call again to go on from there."
            )
        value, error = self._reply
        if error:
            raise error
        return value

    def _read(self, seconds: float) -> bool:
        """Take what the child has sent, and say whether there was anything."""
        ready: list[Any] = wait(self._open, seconds)
        for source in ready:
            if source is self._replies:
                self._open.remove(source)
                with suppress(EOFError, OSError):
                    self._reply = self._replies.recv()
            elif printed := os.read(source.fileno(), 2**16):
                print(self._decoder.decode(printed), end="", file=sys.stderr, flush=True)
            else:
                self._open.remove(source)
        return bool(ready)


def _serve(requests: Connection, replies: Connection) -> None:
    for end in (requests, replies):
        os.set_inheritable(end.fileno(), False)
    set_up_process()
    work = requests.recv()
    # The thread inherits the blocked SIGINT that this process began with.
    threading.Thread(target=_interrupt_when_closed, args=[requests], daemon=True).start()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reply: _Reply
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        reply = work(), None
    except Exception as error:
        reply = None, _portable(error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies.send(reply)


def _interrupt_when_closed(requests: Connection) -> None:
    """Do as a terminal does on Ctrl-C."""
    wait([requests])
    os.killpg(0, signal.SIGINT)


def _portable(error: Exception) -> Exception:
    """The error as a public class, which the caller can unpickle without importing a library."""
    if not (failure := expected_failure(error)):
        trace = "".join(traceback.format_exception(error))
        return RuntimeError(f"Nightschool's process failed unexpectedly.\n{printable(trace)}")
    kind = next(each for each in type(failure).__mro__ if each.__module__ == errors.__name__)
    public: Exception = kind(printable(str(failure)))
    return public


if __name__ == "__main__":
    try:
        _serve(*(Connection(int(descriptor)) for descriptor in sys.argv[1:]))
    except (KeyboardInterrupt, EOFError, BrokenPipeError):  # The caller has stopped us, or died.
        sys.exit(130)
