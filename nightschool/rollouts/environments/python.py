"""The `python` environment: an interpreter in the sandbox, which keeps its variables."""

import inspect

from nightschool.config.environments import EpisodeSettings
from nightschool.core.errors import TransientError
from nightschool.grading.graders import Graders
from nightschool.grading.sandbox.session import Session
from nightschool.rollouts.environments.calling import CallingEnv
from nightschool.rollouts.tools import cell
from nightschool.types.verdict import UndecidedError


class PythonEnv(CallingEnv):
    tag = "python"
    instruction = (
        "To run Python before you answer, write it between <python> and </python>. Variables are "
        "kept from one call to the next."
    )

    def __init__(self, settings: EpisodeSettings, graders: Graders) -> None:
        super().__init__(settings, graders)
        self._session = Session(inspect.getsource(cell), settings.python, settings.seconds)

    def run(self, code: str) -> str:
        try:
            output, stopped = self._session.ask(code)
        except UndecidedError as error:  # The machine's fault, from which no model should learn.
            raise TransientError(f"The python environment failed: {error}. Run again.") from None
        fault = stopped and f"Error: the program {stopped}, and its variables are lost."
        return "\n".join(filter(None, [output.rstrip(), fault])) or "(no output)"

    def close(self) -> None:
        self._session.close()
