"""Keeping what the libraries print off the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nightschool.progress import console


def divert_output(log: Path) -> None:
    """Send stdout and stderr to the log, and keep the terminal for our own words."""
    console.file = os.fdopen(os.dup(2), "w", errors="backslashreplace")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


@contextmanager
def diverting_output(log: Path) -> Iterator[None]:
    """The same, for a while."""
    terminal, descriptors = console.file, {number: os.dup(number) for number in (1, 2)}
    try:
        divert_output(log)
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):  # A full disk.
                stream.flush()
        for number, saved in descriptors.items():
            os.dup2(saved, number)
            os.close(saved)
        console.file = terminal
