"""Where other sections disagree with the scorer's, or with work that is done in steps."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nightschool.config.settings import Settings


def scorer_faults(settings: "Settings") -> Iterator[str]:
    scorer, rl = settings.scorer, settings.rl
    if rl.enabled and rl.uses_scorer and not scorer.enabled:
        key = "rl.process" if rl.process else "rl.rewards"
        yield f"{key} uses the scorer. Set scorer.enabled=true."
    by_steps: dict[str, object] = {
        "rl.process": rl.enabled and rl.process,
        "beam in search.strategies": settings.search.enabled
        and "beam" in settings.search.strategies,
    }
    for name in filter(by_steps.__getitem__, by_steps):
        if scorer.kind != "process":
            yield f"{name} needs a score for each step. Set scorer.kind=process."

    by_steps |= {
        "scorer.kind=process": scorer.enabled and scorer.kind == "process" and not scorer.labels,
        "prefer.chosen=step": settings.prefer.enabled and settings.prefer.chosen == "step",
        "synthesize.search": settings.synthesize.enabled and settings.synthesize.search,
    }
    for name in filter(by_steps.__getitem__, by_steps) if settings.prompt.tools else ():
        yield f"{name} works on the steps of a single reply, and so not with prompt.tools."

    learnt = (each for each in settings.data.sources if each.role in ("split", "train"))
    graded = [each.grader != "none" and (each.teacher or not each.unlabelled) for each in learnt]
    if scorer.enabled and not scorer.labels and graded and not any(graded):
        yield "No training source has answers to grade samples by. Give scorer.labels."
