"""Finding that a run would have no traces to train on, before any model is loaded."""

from collections.abc import Iterable, Iterator

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.read import Kept
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.tables import stream_problems
from nightschool.grading.graders import Graders
from nightschool.models.base_model import reads_images
from nightschool.rollouts.environments.choose import Environments
from nightschool.rollouts.rejection_sampling import own_response
from nightschool.types.problem import TEACHER, Problem


def check_traces(workspace: Workspace, settings: Settings, problems: Iterable[Problem]) -> None:
    """Refuse SFT where no teacher is asked and no problem brings a response of its own.

    Having no problems at all is another fault, which ingest and curate explain.
    """
    if settings.synthesize.enabled or not settings.sft.enabled:
        return
    problem = None
    with Graders(workspace.root) as graders:
        environments = Environments(graders)
        for problem in problems:
            is_scripted = problem.is_episode and environments.has_expert(problem)
            if is_scripted or TEACHER in problem.extra or own_response(problem, graders):
                return
    if problem is None:
        return
    if problem.is_episode:
        raise InputError(
            "sft would have no traces, since synthesize is disabled and the environment has no "
            "expert. Give it an `expert` method, enable synthesize, or set sft.enabled=false."
        )
    raise InputError(
        "sft would have no traces, since synthesize is disabled and no training problem has a "
        "worked solution. To train on the answers alone, set prompt.answer=plain. Otherwise name "
        "the solutions in columns.solution, enable synthesize, or set sft.enabled=false."
    )


def curated_problems(workspace: Workspace) -> Iterator[Problem]:
    return stream_problems(workspace.split("train"))


def source_problems(workspace: Workspace, settings: Settings) -> Iterator[Problem]:
    """The problems that may go to train, read from their sources as they are needed."""
    summary = IngestSummary(settings.data)
    images = workspace.images if reads_images(workspace, settings) else None
    for origin in catalogue(workspace.root, settings.data.sources, images):
        if origin.settings.role in ("split", "train"):
            yield from (each.problem for each in summary.read(origin) if isinstance(each, Kept))
