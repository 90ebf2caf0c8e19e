"""Beam search as a teacher, for the problems that sampling has not solved."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import SynthesizeSettings, TeacherSearch
from nightschool.core.batches import batches
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import named_checkpoint
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import Policy, sampling_of
from nightschool.rollouts.search.beam import BeamSearch
from nightschool.rollouts.search.verifier import Verifier
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory

SAMPLES_AT_ONCE = 2048


class SearchingTeacher:
    def __init__(
        self, workspace: Workspace, settings: TeacherSearch, runtime: RuntimeSettings
    ) -> None:
        self._settings = settings
        scorer = named_checkpoint(workspace, settings.scorer)
        self._verifier = Verifier(scorer, runtime, workspace.samples)
        if (kind := self._verifier.description.kind) != "process":
            raise InputError(
                f"synthesize.search goes by the scores of steps, and the kind of {settings.scorer} "
                f"is {kind}. Name a scorer that was trained with scorer.kind=process."
            )

    def run(
        self,
        teacher: Policy[Any],
        graders: Graders,
        problems: Iterable[Problem],
        decoding: SynthesizeSettings,
        seed: int,
        examples: Sequence[Message],
    ) -> Iterator[list[Trajectory]]:
        """Each problem's finished beams, graded."""
        how, sampling = self._settings, sampling_of(decoding, seed)
        search = BeamSearch(teacher.engine, teacher.renderer, self._verifier, sampling, how)
        for batch in batches(problems, lambda _: how.samples / SAMPLES_AT_ONCE):
            searched = search.run(batch, how.samples, examples)
            beams = [[trajectory for trajectory, _ in each.finished] for each in searched]
            yield from graded(beams, graders, lenient=False)
