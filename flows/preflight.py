"""Faults of later stages that can be found before hours go into the earlier ones."""

from nightschool.config.settings import Settings
from nightschool.models.checkpoint import named_checkpoint
from nightschool.models.vocabulary import check_student
from nightschool.workspace import Workspace


def check_before(stage: str, workspace: Workspace, settings: Settings) -> None:
    if stage in ("difficulty", "synthesize", "sft", "rl"):
        _check_student(workspace, settings)
    if stage == "sft" and settings.rl.enabled:
        from nightschool.data.routes import routed_problems

        routed_problems(workspace, settings.rl.routes, "rl.routes")


def _check_student(workspace: Workspace, settings: Settings) -> None:
    if settings.distill.enabled and settings.distill.student:
        student = named_checkpoint(workspace, settings.distill.student)
        check_student(student, named_checkpoint(workspace, settings.model.name))
        student.weights()
