"""Refusing what cannot work with a vision-language model or with images, before any sampling."""

from collections.abc import Iterator

from nightschool.config.settings import Settings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.models.base_model import base_checkpoint
from nightschool.models.checkpoint import named_checkpoint


def check_images(workspace: Workspace, settings: Settings) -> None:
    base = base_checkpoint(workspace, settings)
    if not base.takes_images():
        if settings.model.image_size:
            raise InputError(f"{base.location} reads no images. Remove model.image_size.")
        if settings.sft.train_tower:
            raise InputError(f"{base.location} reads no images. Remove sft.train_tower.")
        return
    if settings.sft.train_tower and (settings.sft.lora or settings.runtime.training.processes > 1):
        raise InputError("sft.train_tower needs sft.lora=null and runtime.training.processes=1.")
    distill, synthesize = settings.distill, settings.synthesize
    refused = {
        "scorer.enabled=false": settings.scorer.enabled,
        "synthesize.search=null": synthesize.enabled and synthesize.search,
        "budget.size=null": settings.budget.size,
        "runtime.ray_address=null": settings.runtime.ray_address,
        "rl.asynchronous=null": settings.rl.enabled and settings.rl.asynchronous,
        # Another model has other tokens for an image.
        "distill.method=text": distill.enabled and distill.student and distill.method != "text",
    }
    if cures := [cure for cure, is_on in refused.items() if is_on]:
        raise InputError(
            f"{base.location} is a vision-language model, which needs {' and '.join(cures)}."
        )
    if workspace.ingested_images.folder.exists():
        for setting, name in _shown_the_problems(settings):
            if isinstance(name, str) and not named_checkpoint(workspace, name).takes_images():
                raise InputError(
                    f"The problems have images, and {name} reads only text. Change {setting}."
                )


def warn_of_blind_rewards(workspace: Workspace, settings: Settings) -> None:
    has_rubric = any(source.judge.criteria for source in settings.data.sources)
    has_model = any(reward.model for reward in settings.rl.rewards.values())
    if (has_rubric or has_model) and workspace.ingested_images.folder.exists():
        say("warning: A judge or a reward model reads a problem's text, and not its images.")


def _shown_the_problems(settings: Settings) -> Iterator[tuple[str, object]]:
    if settings.synthesize.enabled:
        yield "synthesize.teacher", settings.synthesize.teacher
    if settings.distill.enabled:
        yield "distill.student", settings.distill.student
    yield from (("evaluate.baselines", name) for name in settings.evaluate.baselines)
