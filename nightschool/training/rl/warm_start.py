"""RL in a warm start, whose steps shrink with its problems as an epoch of SFT does."""

import math
from dataclasses import replace

from nightschool.config.stages.rl import RlSettings
from nightschool.data.training_set import TrainingSet
from nightschool.training.rl.problems import RlProblems


def for_warm_start(
    train_set: RlProblems, settings: RlSettings, chosen: TrainingSet
) -> tuple[RlProblems, RlSettings]:
    """The new and replayed problems, with enough others to fill a step, and their steps."""
    problems = list(chosen.among(train_set.problems, settings.problems_per_step))
    steps = max(
        math.ceil(round(settings.steps * chosen.share, 6)), len(settings.length_schedule) + 1
    )
    return replace(train_set, problems=problems), settings.model_copy(update={"steps": steps})
