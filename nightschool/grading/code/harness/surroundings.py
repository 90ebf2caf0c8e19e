"""What tests change in their process for the program's sake, such as its standard output."""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REPLACEABLE = (
    *((sys, name) for name in ("stdin", "stdout", "stderr")),
    *((builtins, name) for name in ("input", "print", "open")),
)


class Surroundings:
    """The tests' side reports each change, and the program's side adopts it."""

    def __init__(self) -> None:
        self._originals = [getattr(owner, name) for owner, name in _REPLACEABLE]
        self._reported = self._now()

    def change(self) -> tuple[Any, ...] | None:
        """The arguments for `adopt`, if anything has changed since the last call."""
        if (now := self._now()) == self._reported:
            return None
        self._reported = now
        return now

    def adopt(self, folder: str, variables: Any, argv: Any, depth: int, replacements: Any) -> None:
        if folder:
            os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        sys.argv = list(argv)
        sys.setrecursionlimit(max(depth, sys.getrecursionlimit()))
        for place, replacement, own in zip(
            _REPLACEABLE, replacements, self._originals, strict=True
        ):
            setattr(*place, own if replacement is None else replacement)

    def _now(self) -> tuple[Any, ...]:
        current = (getattr(owner, name) for owner, name in _REPLACEABLE)
        pairs = zip(current, self._originals, strict=True)
        replacements = tuple(None if each is original else each for each, original in pairs)
        variables = tuple(os.environ.items())
        return _folder(), variables, tuple(sys.argv), sys.getrecursionlimit(), replacements


def _folder() -> str:
    try:
        return os.getcwd()  # noqa: PTH109 (importing pathlib would slow every start)
    except FileNotFoundError:  # The tests have deleted it.
        return ""
