"""The program's process: it loads the program, and does to its objects what the tests ask."""

from __future__ import annotations

import sys

from nightschool.grading.code.harness.link import Link
from nightschool.grading.code.harness.surroundings import Surroundings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

MODULE = "solution"
"""The program's name. Under it, a demonstration below `if __name__ == "__main__":` does not run."""


def serve_program(reader: BinaryIO, writer: BinaryIO) -> None:
    _ProgramLink(reader, writer).serve_forever()


class _ProgramLink(Link):
    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        super().__init__(reader, writer, sign=-1)
        self._own = {"load": _load, "seed": _seed, "surround": Surroundings().adopt}

    def serve(self, operation: str, *arguments: Any) -> object:
        if operation in self._own:
            return self._own[operation](*arguments)  # type: ignore[operator]
        return super().serve(operation, *arguments)


def _load(stub: str, program: str) -> object:
    if "random" in stub or "random" in program:
        _seed(0)
    module = sys.modules[MODULE] = type(sys)(MODULE)
    exec(compile(stub, "<question>", "exec", dont_inherit=True), vars(module))
    exec(compile(program, "<program>", "exec", dont_inherit=True), vars(module))
    return module


def _seed(seed: Any) -> None:
    import random

    random.seed(seed)
