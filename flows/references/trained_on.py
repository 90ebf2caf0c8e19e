"""Which problems a model was trained on, as far as that can still be found out."""

from collections.abc import Iterator
from contextlib import suppress

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.stages import lineage
from nightschool.core.workspace import Workspace
from nightschool.data.tables import stream_rows
from nightschool.models.warm_start import TRAINED
from nightschool.release.registry.download import START, copy_files

from ..dvc.revisions import NotCachedError, RecordedRun
from .releases import registry_of
from .resolved import ResolvedModel

_TRAINING_TABLES = ("artifacts/curate/train.parquet", "artifacts/synthesize/traces.parquet")


def trained_on(workspace: Workspace, settings: Settings, model: ResolvedModel) -> Iterator[str]:
    """The ids in its run's tables that DVC's cache still has, and in the list that a release keeps.

    An id may come more than once.
    """
    if model.provenance:
        run = RecordedRun.read(workspace, model.provenance.lock)
        inputs = map(run.inputs, lineage(model.provenance.stage))
        for md5 in {each.get(table) for each in inputs for table in _TRAINING_TABLES}:
            with suppress(NotCachedError):
                yield from (row["id"] for row in stream_rows(run.file(md5), ["id"]))
    if model.release:
        with suppress(InputError):  # It was pulled from another store, or `gc` has removed it.
            registry = registry_of(workspace, settings)
            if kept := registry.manifest(model.release).get(START):
                table = workspace.scratch() / TRAINED
                targets = {f"{START}/{TRAINED}": table}
                copy_files(registry.store, model.release, kept["files"], targets)
                rows = stream_rows(table, ["id", "learnt"])
                yield from (row["id"] for row in rows if row["learnt"])
