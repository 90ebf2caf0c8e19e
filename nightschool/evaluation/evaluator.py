"""Writing any model's tables of answers to the same held-out problems."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import EvaluateSettings
from nightschool.core.workspace import Workspace
from nightschool.data.tables import ANSWERS, write_rows
from nightschool.engines.llama_cpp import llama_server_version
from nightschool.evaluation.evaluate import answering, evaluate_policy, score_demonstrations
from nightschool.evaluation.scores import Answer
from nightschool.evaluation.speed import speed
from nightschool.evaluation.stored_answers import MODEL_TABLES, Tables, stored_answers
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.policy import GgufFile, Policy, open_policy
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.problem import Problem

Model = Checkpoint | GgufFile | ServedModel


class Evaluated(NamedTuple):
    policy: Policy[Any]
    answers: list[Answer]
    """Those to the test and benchmark problems."""
    details: dict[str, Any]
    """The engine, the device and the speed, for a manifest."""


@dataclass(frozen=True)
class Evaluator:
    workspace: Workspace
    splits: Mapping[str, Sequence[Problem]]
    """The problems of dev, test and benchmark."""
    graders: Graders
    settings: EvaluateSettings
    prompt: PromptSettings
    seed: int
    runtime: RuntimeSettings
    cache: VerdictCache | None

    @contextmanager
    def evaluated(
        self, model: Model, folder: Path, tables: Tables = MODEL_TABLES, *, timed: bool = True
    ) -> Iterator[Evaluated]:
        """Write the model's tables into `folder`, and keep its policy open meanwhile.

        Without `timed`, its speed is left as None.
        """
        folder.mkdir(parents=True, exist_ok=True)
        losses = {split: self._losses(model, split) for split in self.splits}
        with open_policy(self.workspace, model, self.prompt, self.runtime) as policy:
            rollouts = answering(policy, self.graders, self.settings, self.seed, self.cache)
            # Each split is sampled by itself, so that no test problem shares a batch with dev's.
            for table, held in ((tables.dev, ["dev"]), (tables.answers, ["test", "benchmark"])):
                scored = (losses[split] for split in held)
                sampled = (evaluate_policy(rollouts, self.splits[split], split) for split in held)
                write_rows(folder / table, chain(*scored, *sampled), ANSWERS)
            answers = stored_answers(folder / tables.answers)
            yield Evaluated(policy, answers, self._details(model, policy, answers, timed))

    def _losses(self, model: Model, split: str) -> list[Answer]:
        if isinstance(model, ServedModel):  # An endpoint gives no probabilities for a prompt.
            return []
        problems = self.splits[split]
        return score_demonstrations(
            self.workspace, model, self.prompt, self.runtime, problems, split
        )

    def _details(
        self, model: Model, policy: Policy[Any], answers: list[Answer], timed: bool
    ) -> dict[str, Any]:
        if isinstance(model, GgufFile) and not llama_server_version():
            return {"speed": None}
        if isinstance(model, ServedModel) or not timed:
            return {**policy.sampled_with(), "speed": None}
        return {**policy.sampled_with(), "speed": speed(policy, answers, self.settings, self.seed)}
