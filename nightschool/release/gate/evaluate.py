"""Models answering the gate split, which no stage reads."""

from collections import defaultdict
from contextlib import chdir

from nightschool.config.general import PromptSettings
from nightschool.config.settings import Settings
from nightschool.core.console import say
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.evaluation.evaluate import examine
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.gate.rule import GateResult
from nightschool.rollouts.policy import Policy


class GateEvaluation:
    """Today's problems, grader and decoding for every model, each with its own prompt and tools."""

    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace = workspace
        self._settings = settings
        self._problems = read_problems(workspace.split("gate"))

    def groups(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, problem in enumerate(self._problems):
            places[f"source {problem.source}"].append(place)
            for tag in dict.fromkeys(problem.tags):
                places[f"tag {tag}"].append(place)
        return dict(places)

    def sit(self, name: str, checkpoint: Checkpoint, prompt: PromptSettings) -> GateResult:
        """Answers come through the sample cache, so a champion is asked only the new problems."""
        say(f"Asking {name}.")
        settings = self._settings
        solver = Policy(self._workspace, checkpoint, prompt, settings.runtime)
        # Graders find their files from the current folder, and a worker may start a night anywhere.
        with chdir(self._workspace.root):
            answers = examine(solver, self._problems, "gate", settings.evaluate, settings.seed)
        return GateResult.of(name, answers, checkpoint.size())
