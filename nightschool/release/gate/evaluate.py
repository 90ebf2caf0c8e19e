"""Evaluating models on the gate split, which no stage trains or selects on."""

from pathlib import Path

from nightschool.config.general import PromptSettings
from nightschool.config.settings import Settings
from nightschool.core.console import say
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import read_problems
from nightschool.evaluation.evaluate import (
    answering,
    evaluate_policy,
    score_demonstrations,
    without_response,
)
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.gate.prompts import accepting
from nightschool.release.gate.standing import Standing
from nightschool.rollouts.policy import GgufFile, open_policy


class GateEvaluation:
    """Gives every model the same problems, graders and decoding, with its own prompt and tools."""

    def __init__(self, workspace: Workspace, settings: Settings, graders: Graders) -> None:
        self._graders = graders
        self._workspace = workspace
        self._settings = settings
        self._problems = read_problems(workspace.split("gate"))

    @property
    def samples(self) -> bool:
        """Whether any problem is sampled, which for a GGUF file takes llama-server."""
        return not all(problem.is_demonstration for problem in self._problems)

    def evaluate(self, name: str, model: Checkpoint | GgufFile, prompt: PromptSettings) -> Standing:
        """Evaluate one model. Samples are cached, so a champion answers only new problems."""
        say(f"Asking {name}.")
        settings, problems = self._settings, self._problems
        if prompt.answer != settings.prompt.answer:  # A release answers in the form it was taught.
            problems = [accepting(problem, prompt.answer) for problem in problems]
        opening = self._workspace, model, prompt, settings.runtime
        answers = score_demonstrations(*opening, problems, "gate")
        with open_policy(*opening) as policy:
            rollouts = answering(policy, self._graders, settings.evaluate, settings.seed)
            answers += map(without_response, evaluate_policy(rollouts, problems, "gate"))
        return Standing(name, answers, model.size())

    def evaluate_gguf(self, name: str, folder: Checkpoint, prompt: PromptSettings) -> Standing:
        """Evaluate the GGUF file in a model's folder."""
        path, max_tokens = Path(folder.location, GGUF), self._settings.evaluate.max_tokens
        file = GgufFile(path, folder, self._problems, max_tokens)
        return self.evaluate(f"{name}'s GGUF file", file, prompt)
