"""An estimate of the disk that a recipe needs, from its models' config.json alone."""

from dataclasses import dataclass

from nightschool.config.settings import Settings
from nightschool.core.stages import MODELS
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import named_checkpoint
from nightschool.models.shape import ModelShape


@dataclass(frozen=True)
class Footprint:
    disk: dict[str, int]
    """The bytes of each stage's output."""
    checkpoints: int
    """The most that checkpoints take: two of the largest, while one replaces the other."""


def footprint(workspace: Workspace, settings: Settings) -> Footprint:
    base = student = named_shape(workspace, settings.model.name).weights
    if settings.distill.enabled and settings.distill.student:
        student = named_shape(workspace, settings.distill.student).weights
    scorer = base
    if settings.scorer.enabled and settings.scorer.model:
        scorer = named_shape(workspace, settings.scorer.model).weights
    trained = (
        (settings.sft, base),
        (settings.prefer, base),
        (settings.scorer, scorer),
        (settings.rl, base),
    )
    disk = dict.fromkeys(MODELS[1:], 2 * base) | {"distill": 2 * student, "quantize": student}
    disk["scorer"] = 2 * scorer
    saved = [
        24 * count
        for how, count in (*trained, (settings.distill, student))
        if how.enabled and not how.lora
    ]
    # Each finished round keeps its model until the stage ends.
    if (prefer := settings.prefer).enabled:
        saved.append((24 * (not prefer.lora) + 2 * (prefer.rounds - 1)) * base)
    if settings.distill.enabled and settings.budget.compares:
        saved.append((24 * (not settings.distill.lora) + 2 * settings.budget.candidates) * student)
    if settings.synthesize.enabled and (own := settings.synthesize.self_training):
        saved.append((24 * (not own.lora) + 2 * own.rounds) * base)
    return Footprint(
        {stage: need for stage, need in disk.items() if settings.enabled(stage)},
        max(saved, default=0),
    )


def named_shape(workspace: Workspace, name: str) -> ModelShape:
    return ModelShape.of(named_checkpoint(workspace, name).config())
