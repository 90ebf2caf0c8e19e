"""Scores answers with reasoning-gym's own scorers. It runs in the sandbox, as some call `eval`.

The library is imported once. Each answer is scored in a forked child that can start no process, so
that what one answer does to the interpreter is gone before the next.
"""

import base64
import json
import os
import pickle
import sys
from functools import cache
from typing import Any

from nightschool.grading.sandbox.pair import install_filter


def handle(request: dict[str, Any]) -> None:
    """Print the score of the request's answer, or nothing if its scorer raises."""
    dataset = _dataset(request["name"], json.dumps(request["options"]))
    if request["answer"] is None:
        return
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with os.fdopen(reader, "rb") as result:
            sys.stdout.write(result.read(32).decode(errors="replace"))
        os.waitpid(child, 0)
        return
    try:
        os.closerange(0, writer)
        os.closerange(writer + 1, 256)
        install_filter(base64.b64decode(request["filter"]))
        entry = pickle.loads(base64.b64decode(request["entry"]))
        sys.stdout = sys.stderr = None  # Some scorers print.
        os.write(writer, repr(float(dataset.score_answer(request["answer"], entry))).encode())
    finally:
        os._exit(0)


@cache
def _dataset(name: str, options: str) -> Any:
    os.environ.update(MPLCONFIGDIR=os.getcwd(), OPENBLAS_NUM_THREADS="1")  # noqa: PTH109
    import reasoning_gym

    return reasoning_gym.create_dataset(name, **json.loads(options))
