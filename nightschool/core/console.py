"""What the user sees while a stage works. The libraries' own output goes to a log."""

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from rich import progress as bars
from rich.console import Console

from nightschool.core.workspace import REHEARSING

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
"""Prints text as it is, so that brackets in a question are never read as styles."""

tally: Counter[str] = Counter()
"""How many samples this process has `generated` and `reused`.

In a rehearsal, each `progress` adds its work as `LABEL: done` and `LABEL: microseconds`, and the
part after its first advance as `LABEL: later done` and `LABEL: later microseconds`.
"""

SECONDS_BETWEEN_LINES = 30

_log = logging.getLogger("nightschool")


def say(message: str) -> None:
    """Tell the user, and the stage's log."""
    _log.info(message)
    console.print(f"  {message}")


class Advance(Protocol):
    def __call__(self, amount: int, note: str = "", /) -> None:
        """Count `amount` more work as done, and show `note` beside the count."""


@contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done."""
    columns = (
        bars.TextColumn("  {task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left{task.fields[note]}", markup=False),
    )
    display = bars.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
        speed_estimate_period=120,
    )
    task = display.add_task(label, total=total, note="")
    spoke, done, done_then = time.monotonic(), 0, 0
    last, is_timed = spoke, REHEARSING in os.environ
    times: Counter[str] = Counter()

    def advance(amount: int, note: str = "") -> None:
        nonlocal done, done_then, spoke, last
        now = time.monotonic()
        if is_timed:
            for key in (f"{label}:", f"{label}: later")[: 1 + bool(done)]:
                times.update(
                    {f"{key} done": amount, f"{key} microseconds": int(1e6 * (now - last))}
                )
            last = now
        if not done:  # The wait for a model to load says nothing about the pace.
            spoke, done_then = now, amount
        done += amount
        note = note and f", {note}"
        display.update(task, advance=amount, note=note)
        if (
            not console.is_terminal
            and done_then < done < total
            and now - spoke > SECONDS_BETWEEN_LINES
        ):
            # By the recent pace, since work that was cached is all done in the first moment.
            left = (now - spoke) / (done - done_then) * (total - done)
            spoke, done_then = now, done
            say(f"{label} {done}/{total}, {duration(left)} left{note}")

    with display:
        yield advance
    tally.update(times)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes:02} min"
    return f"{minutes} min {seconds:02} s" if minutes else f"{seconds} s"


def divert_output(log: Path) -> None:
    """Send stdout and stderr to the log, and keep the terminal for our own words."""
    console.file = os.fdopen(os.dup(2), "w", errors="backslashreplace")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


@contextmanager
def diverting_output(log: Path) -> Iterator[None]:
    """Send stdout and stderr to the log during this block only."""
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
