"""What `gc` frees. The champion, the last releases and the current run stay."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.hashing import FileHashes
from nightschool.core.records import read_record
from nightschool.core.stages import MODELS, STAGES
from nightschool.core.workspace import COMPLETE, GGUF, Workspace
from nightschool.engines.cache import files_of_other_models
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.pins.inputs import BASELINES_STAGE
from nightschool.pins.start import StartLock
from nightschool.release.contents import gguf_hash
from nightschool.release.registry import retention
from nightschool.release.registry.registry import Registry
from nightschool.rollouts.verdict_cache import outdated_verdicts

from .dvc.garbage import earlier_runs
from .dvc.plan import plan_stages


@dataclass(frozen=True)
class Garbage:
    what: str
    bytes: int
    remove: Callable[[], None]


def find_garbage(workspace: Workspace, settings: Settings, registry: Registry) -> Iterator[Garbage]:
    """Each kind of garbage. The store comes last, since it may be down or deny deletion."""
    yield _local("left by runs that were stopped", _leftovers(workspace))
    yield _local("earlier runs in DVC's cache", earlier_runs(workspace))
    yield _local("copies of earlier releases", _old_starts(workspace, settings))
    old = retention.expendable(registry, settings.release.keep)
    yield _local("samples of earlier models", _old_samples(workspace, settings, registry))
    yield _local("images that no problem has", _old_images(workspace))
    yield Garbage("old releases", sum(old.values()), lambda: registry.store.delete(old))


def _leftovers(workspace: Workspace) -> list[Path]:
    folders = [workspace.state / "scratch", workspace.experiments]
    for stage in ("synthesize", "scorer", *MODELS):
        saved = list(workspace.checkpoints(stage).glob("*/*"))
        if saved and plan_stages(workspace, only=stage)[stage].action == "nothing":
            folders += saved
        else:
            folders += [folder for folder in saved if not (folder / COMPLETE).exists()]
    return [path for folder in folders for path in folder.rglob("*") if not path.is_dir()]


def _old_starts(workspace: Workspace, settings: Settings) -> list[Path]:
    lock = StartLock.in_force(workspace, settings)
    wanted = {each.release for each in (lock.champion, lock.start) if each}
    folders = [folder for folder in workspace.starts.glob("*") if folder.name not in wanted]
    return [path for folder in folders for path in folder.rglob("*") if not path.is_dir()]


def _old_samples(workspace: Workspace, settings: Settings, registry: Registry) -> list[Path]:
    """The sample caches of models that are no longer in use, and outdated verdicts.

    The samples of a served teacher are in a folder below, and stay: they may have been paid for.
    """
    if not workspace.pin("synthesize").exists():  # Nothing says which models are current.
        return []
    ledger = registry.ledger()
    kept = retention.kept(ledger, settings.release.keep)
    manifests = [manifest for entry, manifest in registry.manifests(ledger) if entry.id in kept]
    models = [each["content"] for each in manifests] + list(filter(None, map(gguf_hash, manifests)))
    for stage in (*MODELS, "scorer"):
        with suppress(InputError):
            models.append(stage_checkpoint(workspace, stage).content)
    if (gguf := workspace.model("quantize") / GGUF).is_file():
        models.append(FileHashes(workspace.state)(gguf))
    models += read_record(workspace.pin("synthesize"))["inputs"].values()  # The teacher.
    pinned = read_record(workspace.pin("ingest"))["inputs"]
    models += [pinned[role] for role in pinned if role.startswith(("the judge ", "the teacher "))]
    if (evaluation := workspace.pin(BASELINES_STAGE)).exists():
        models += read_record(evaluation)["inputs"].values()
    others = files_of_other_models(workspace.samples, models)
    return list({*others, *outdated_verdicts(workspace, STAGES)})


def _old_images(workspace: Workspace) -> list[Path]:
    """Those that `ask` was given, and the embeddings of any that ingest no longer has."""
    ingested, features = workspace.ingested_images.folder, workspace.images.features
    assert features
    return [path for path in features.glob("*/*") if not (ingested / path.name).exists()]


def _local(what: str, files: list[Path]) -> Garbage:
    def remove() -> None:
        for file in files:
            file.unlink(missing_ok=True)
            with suppress(OSError):  # A folder that is not empty.
                for folder in file.parents:
                    folder.rmdir()

    return Garbage(what, sum(file.lstat().st_size for file in files), remove)
