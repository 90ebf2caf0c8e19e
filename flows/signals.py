"""Stopping a stage when the run that started it is told to end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def ending_new_children() -> Iterator[None]:
    """Ctrl-C reaches a whole process group, but `kill` reaches us alone and would orphan a stage.

    On such a signal, end the processes started within this block, and then leave as Ctrl-C does.
    """
    older = set(psutil.Process().children(recursive=True))
    signalled = False

    def end_them(*_: object) -> None:
        nonlocal signalled
        signalled = True
        for child in set(psutil.Process().children(recursive=True)) - older:
            with suppress(psutil.NoSuchProcess):
                child.terminate()

    # Under nohup, SIGHUP is ignored and must stay so.
    heeded = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, end_them) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if signalled:
            raise KeyboardInterrupt
