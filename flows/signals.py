"""Stopping a stage when the run that started it is told to end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from .guardian import end


@contextmanager
def ending_new_children() -> Iterator[None]:
    """Ctrl-C reaches a whole process group, but `kill` reaches us alone and would orphan a stage.

    On such a signal, end the processes started within this block, and then leave as Ctrl-C does.
    They are ended after an error too.
    """
    older = set(psutil.Process().children(recursive=True))
    signalled = False

    def end_them() -> None:
        end(set(psutil.Process().children(recursive=True)) - older)

    def on_signal(*_: object) -> None:
        nonlocal signalled
        signalled = True
        end_them()

    # Under nohup, SIGHUP is ignored and must stay so.
    heeded = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, on_signal) for number in heeded}
    try:
        yield
    except BaseException:
        end_them()
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if signalled:
            raise KeyboardInterrupt
