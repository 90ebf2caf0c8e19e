"""`EXPERIMENT:STAGE`: a model of a DVC experiment or a git revision, out of DVC's cache."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from nightschool.config.settings import Settings, read_settings
from nightschool.core.errors import InputError
from nightschool.core.records import read_record
from nightschool.core.stages import MODELS
from nightschool.core.workspace import Workspace
from nightschool.models.base_model import base_checkpoint
from nightschool.models.checkpoint import REFERENCE, Checkpoint, folder_checkpoint

from ..dvc.revisions import NotCachedError, RecordedRun, copy_from_git
from .files import with_own_prompt, with_usable_tools
from .read_only import read_only
from .resolved import ResolvedModel

_RECORDS = ("dvc.lock", "params.yaml", "models.lock", f"artifacts/base/model/{REFERENCE}")
"""What is read from git. Only a sweep commits the last."""


def experiment_model(workspace: Workspace, settings: Settings, reference: str) -> ResolvedModel:
    """Copy the model into the workspace's scratch folder, laid out as it was in the experiment."""
    revision, _, stage = reference.rpartition(":")
    copy, run = recorded_run(workspace, reference)
    if stage == "base" and not (copy.model("base") / REFERENCE).is_file():
        with read_only(workspace) as then:
            with suppress(FileNotFoundError):
                shutil.copy(copy.models_lock, then.models_lock)
            checkpoint = base_checkpoint(then, _settings(copy, revision))
    else:
        try:
            checkpoint = _restored(workspace, copy, run, stage)
        except NotCachedError:
            raise InputError(
                f"The model {reference} is missing from DVC's cache, or is damaged there. "
                "`nightschool gc` removes those of earlier runs. Run the sweep or the experiment "
                "again, or if it was pushed, use `dvc exp pull` or `dvc fetch --all-commits`."
            ) from None
    if Path(checkpoint.location).is_relative_to(copy.root):
        return with_own_prompt(workspace, reference, checkpoint, settings.prompt)
    prompt = with_usable_tools(_settings(copy, revision).prompt, workspace, settings.prompt)
    return ResolvedModel(reference, checkpoint, prompt)


def recorded_run(workspace: Workspace, reference: str) -> tuple[Workspace, RecordedRun]:
    """A scratch copy of the experiment's settings and locks, and its run, if that has the model."""
    revision, _, stage = reference.rpartition(":")
    copy = Workspace(Path(mkdtemp(dir=workspace.scratch())))
    copy_from_git(workspace, revision, _RECORDS, copy.root)
    run = RecordedRun.read(workspace, copy.root / "dvc.lock")
    if stage != "base" and stage not in run.stages:
        made = [name for name in MODELS if name in run.stages]
        cure = f"It has {', '.join(made)}." if made else "Commit dvc.lock after a run."
        raise InputError(f"The dvc.lock of {revision} records no {stage} model. {cure}")
    # dvc.lock keeps the entries of the stages that an experiment did not get to.
    for reader, writer in run.left_behind(stage):
        raise InputError(
            f"In {revision}, {reader} was not run again after {writer} changed, so its {stage} "
            "model is left from another run. Name an earlier stage, or run it up to that one."
        )
    return copy, run


def _restored(workspace: Workspace, copy: Workspace, run: RecordedRun, stage: str) -> Checkpoint:
    """The model that the stage made or passed on."""
    if stage != "base":
        run.restore(stage, copy.artifacts(stage), ("model", "manifest.json"))
    if not (copy.model(stage) / REFERENCE).is_file():
        return folder_checkpoint(workspace, copy.model(stage))

    passed_on = read_record(copy.model(stage) / REFERENCE)
    location, content = passed_on["location"], passed_on["content"]
    template = passed_on.get("chat_template")
    if passed_on["revision"]:
        return Checkpoint(
            location, passed_on["revision"], content, template, passed_on.get("image_size")
        )
    for earlier in MODELS[1 : MODELS.index(stage)]:
        if copy.root / location == copy.model(earlier):
            return _restored(workspace, copy, run, earlier)
    if (folder := workspace.root / location).is_dir():
        found = folder_checkpoint(workspace, folder)
        found = found.with_template(template) if template else found
        if (found := found.with_image_size(passed_on.get("image_size"))).content == content:
            return found
    raise InputError(
        f"That run's {stage} model was the folder {location}, which has since been changed or "
        "removed. DVC does not keep it, so put back a copy."
    )


def _settings(copy: Workspace, revision: str) -> Settings:
    if not copy.params.is_file():
        raise InputError(f"{revision} has no params.yaml. Name a revision that has this workspace.")
    return read_settings(copy.params)
