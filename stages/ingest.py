"""Read every source into one table of problems, and set the bad rows aside."""

from collections import defaultdict, deque

from nightschool.config.stages.data import DataSettings
from nightschool.core.console import progress, say
from nightschool.core.errors import InputError
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.outputs import export_set_aside, writing
from nightschool.data.ingest.read import Kept
from nightschool.data.ingest.summary import FILES_PER_NOTE, IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.grading.code.grader import check_sandbox
from nightschool.grading.graders import Graders
from nightschool.rollouts.environments.expert import try_reset
from nightschool.types.problem import Problem

TASKS_TRIED = 3
"""An environment must start on one of this many tasks, before any model is loaded."""


def run(workspace: Workspace, data: DataSettings, reads_images: bool = False) -> None:
    """`reads_images` says whether the base model does. If not, rows with images are set aside."""
    check_sandbox(data.sources)
    folder = workspace.output("ingest")
    listing = workspace.evidence("ingest") / "set_aside.csv"
    listing.unlink(missing_ok=True)

    images = workspace.ingested_images if reads_images else None
    origins = catalogue(workspace.root, data.sources, images)
    summary = IngestSummary(data, origins)
    tasks: defaultdict[str, deque[Problem]] = defaultdict(lambda: deque(maxlen=TASKS_TRIED))
    with writing(folder) as write, progress("reading files", len(origins)) as advance:
        for origin in origins:
            for outcome in summary.read(origin):
                write(origin, outcome)
                if origin.settings.environment and isinstance(outcome, Kept):
                    tasks[origin.source].append(outcome.problem)
            advance(1)

    for note in summary.notes(FILES_PER_NOTE):
        say(note)
    if objection := summary.objection():
        if summary.total.reasons:
            export_set_aside(folder, listing)
            objection += f"\nAll of them are listed in {listing.relative_to(workspace.root)}."
        raise InputError(objection)

    with Graders(workspace.root) as graders:
        for some in tasks.values():
            try_reset(some, graders)

    for line in (f"rows: {summary.total}", *summary.total.explanation()):
        say(line)
    write_manifest(folder, summary.total.counts, **summary.details())
