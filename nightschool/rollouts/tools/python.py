"""The `python` tool: each call is a fresh interpreter in the code grader's sandbox."""

import inspect
from pathlib import Path

from nightschool.config.graders import Sandbox
from nightschool.core.errors import TransientError
from nightschool.grading.sandbox.run import run_python
from nightschool.rollouts.tools import cell
from nightschool.rollouts.tools.tool import Tool
from nightschool.types.verdict import UndecidedError

_CELL = f"{inspect.getsource(cell)}\nmain()"


def python_tool(root: Path, sandbox: Sandbox) -> Tool:
    def python(code: str) -> str:
        try:
            run = run_python(_CELL, code.encode(errors="replace"), sandbox)
        except UndecidedError as error:  # The machine's fault, from which no model should learn.
            raise TransientError(f"The python tool failed: {error}. Run again.") from None
        fault = f"Error: the program {run.excess}" if run.excess else run.stderr
        return "\n".join(filter(None, [run.stdout.rstrip(), fault.rstrip()])) or "(no output)"

    return Tool("python", "Runs Python, and gives its output and its last value.", python)
