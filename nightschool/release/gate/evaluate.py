"""Evaluating models on the gate split, which no stage trains or selects on."""

from collections import defaultdict
from pathlib import Path

from nightschool.config.general import PromptSettings
from nightschool.config.settings import Settings
from nightschool.core.console import say
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import read_problems
from nightschool.evaluation.evaluate import evaluate_policy
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.gate.rule import GateResult
from nightschool.rollouts.policy import GgufFile, open_policy


class GateEvaluation:
    """Gives every model the same problems, graders and decoding, with its own prompt and tools."""

    def __init__(self, workspace: Workspace, settings: Settings, graders: Graders) -> None:
        self._graders = graders
        self._workspace = workspace
        self._settings = settings
        self._problems = read_problems(workspace.split("gate"))

    def groups(self) -> dict[str, list[int]]:
        """The positions of each source's and each tag's problems."""
        places = defaultdict(list)
        for place, problem in enumerate(self._problems):
            places[f"source {problem.source}"].append(place)
            for tag in dict.fromkeys(problem.tags):
                places[f"tag {tag}"].append(place)
        return dict(places)

    def evaluate(
        self, name: str, model: Checkpoint | GgufFile, prompt: PromptSettings
    ) -> GateResult:
        """Evaluate one model. Samples are cached, so a champion answers only new problems."""
        say(f"Asking {name}.")
        settings = self._settings
        with open_policy(self._workspace, model, prompt, settings.runtime) as policy:
            answers = evaluate_policy(
                policy, self._graders, self._problems, "gate", settings.evaluate, settings.seed
            )
        return GateResult.of(name, answers, model.size())

    def evaluate_gguf(self, name: str, folder: Checkpoint, prompt: PromptSettings) -> GateResult:
        """Evaluate the GGUF file in a model's folder."""
        path, max_tokens = Path(folder.location, GGUF), self._settings.evaluate.max_tokens
        file = GgufFile(path, folder, self._problems, max_tokens)
        return self.evaluate(f"{name}'s GGUF file", file, prompt)
