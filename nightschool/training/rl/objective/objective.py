"""From a step's rewarded rollouts to its training samples, by the objective in the settings."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from nightschool.config.stages.rl import RlSettings
from nightschool.core.errors import InputError
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.training.rl.groups import Experience, Group, Rollout
from nightschool.training.rl.objective.batch import Scorer, StepBatch
from nightschool.training.rl.objective.choices import choose_advantage, choose_loss
from nightschool.training.rl.objective.process import ProcessCredit
from nightschool.training.rl.problems import RlProblems
from nightschool.training.trainer.samples import TrainingSample


class Objective:
    def __init__(
        self,
        settings: RlSettings,
        train_set: RlProblems,
        chat: ChatFormat,
        graders: Graders,
        root: Path,
        process: ProcessCredit | None = None,
    ) -> None:
        self._process, self._chat = process, chat
        self._settings, self._measured, self._graders = settings, train_set.measured, graders
        self._advantage = choose_advantage(settings.advantage_name, root, settings.turn_credit)
        self.loss = choose_loss(settings.loss_name, root)
        self.state: dict[str, Any] = {}
        """What the advantage function remembers."""

    def rows(self, experience: Experience, step: int, scorer: Scorer) -> list[list[TrainingSample]]:
        """The step's samples, with one list for each of the experience's groups."""
        groups = [group for group in experience.groups if _has_tokens(group)]
        # A copy, since the step is tried again if memory runs out while its tokens are scored.
        state = deepcopy(self.state)
        given = (self._settings.steps, self._measured, state, scorer, self._chat, self._graders)
        batch = StepBatch(groups, step, *given)
        advantages = iter(self._advantage(batch) if groups else ())
        self.state = batch.state
        rows = [
            self._rows(group, next(advantages)) if _has_tokens(group) else []
            for group in experience.groups
        ]
        if any(rows):
            return rows
        # With nothing to train on, pass rows of zero advantage so that entropy is still logged.
        for group in experience.unaided:
            if some := [row for r in group.rollouts for row in TrainingSample.rows(r.trajectory)]:
                some = some[: self._settings.keep_rollouts]
                return [[replace(each, kind="filler") for each in some]]
        first = experience.unaided[0].rollouts[0].trajectory
        why = first.verdict.reason if first.verdict.failed else "the prompt fills the context"
        raise InputError(f"No rollout of step {step + 1} has a token to train on: {why}.")

    def _rows(
        self, group: Group, advantages: Sequence[float | Sequence[float]]
    ) -> list[TrainingSample]:
        if self._process:
            advantages = self._process.added_to(group, advantages)
        rows = [
            row
            for rollout, advantage in zip(group.rollouts, advantages, strict=True)
            if rollout.ended or not self.loss.drops_truncated
            for row in _rows_of(rollout, advantage)
        ]
        if self.loss.on_sequences and any(len(set(row.advantages)) > 1 for row in rows):
            raise InputError(
                f"The loss {self._settings.loss_name} has one ratio for a whole rollout, and would "
                "average the advantages that rl.advantage gives its tokens. Choose another rl.loss."
            )
        return rows


def _has_tokens(group: Group) -> bool:
    """A group has none if the grader decided none of it, or if its prompt filled the context."""
    return bool(group.rollouts) and all(each.trajectory.tokens for each in group.rollouts)


def _rows_of(rollout: Rollout, advantage: float | Sequence[float]) -> list[TrainingSample]:
    rows = TrainingSample.rows(rollout.trajectory, advantage)
    if rollout.origin == "rewrite":  # It was drawn after another prompt than it is trained with.
        return [replace(row, sampler_logprobs=(), kind="rewrite") for row in rows]
    return rows
