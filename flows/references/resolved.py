"""What a model reference resolves to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.policy import GgufFile
from nightschool.types.problem import Problem


@dataclass(frozen=True)
class Provenance:
    """The stage that made a model, and the dvc.lock of that run, which may be gone."""

    stage: str
    lock: Path


@dataclass(frozen=True)
class ResolvedModel:
    name: str
    """The reference, as it was given."""
    model: Checkpoint | GgufFile | ServedModel
    """What `open_policy` takes. Where the problems are known, pass it `sized_for` instead."""
    prompt: PromptSettings
    """The prompt that it was trained or released with. An outside model gets today's."""
    release: str | None = None
    """The id of the release that it is, or that it was pulled from."""
    provenance: Provenance | None = None
    """None for a model that Nightschool did not make."""

    def size(self) -> int | None:
        """The bytes of its weights, or None for a served model."""
        return None if isinstance(self.model, ServedModel) else self.model.size()

    def sized_for(
        self, problems: Sequence[Problem], max_tokens: int
    ) -> Checkpoint | GgufFile | ServedModel:
        """The model, and for a GGUF file a context that fits these problems and their answers."""
        if isinstance(self.model, GgufFile):
            return replace(self.model, problems=problems, max_tokens=max_tokens)
        return self.model
