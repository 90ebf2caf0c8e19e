"""Where a model came from: its stages, its parents with their licences, and its data."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.parquet as pq
from ruamel.yaml.error import YAMLError

from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import Settings
from nightschool.config.stages.data import HUB
from nightschool.config.stages.merge_grid import merge_grid
from nightschool.config.yaml import yaml_codec
from nightschool.core.errors import NightschoolError
from nightschool.core.records import read_manifest
from nightschool.core.stages import lineage
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import REFERENCE, Checkpoint, named_checkpoint
from nightschool.models.warm_start import Start
from nightschool.types.problem import LABELLED_BY


@dataclass(frozen=True)
class Parent:
    name: str
    role: str
    gave_weights: bool
    revision: str | None = None
    """The hub's commit, for a model that is on the hub."""
    licence: str | None = None


def stages_behind(workspace: Workspace, last: str) -> list[str]:
    """The stages up to `last` that changed the model, leaving out those that only passed it on."""
    return [stage for stage in lineage(last) if not (workspace.model(stage) / REFERENCE).is_file()]


def pinned_start(workspace: Workspace, stage: str = "sft") -> Start | None:
    """The release that the stage's outputs went on from, if they did not start from the base."""
    folder = workspace.artifacts(stage)
    pin = read_manifest(folder).get("pin", {}) if (folder / "manifest.json").exists() else {}
    return Start.of(pin["start"]) if "start" in pin else None


def parents(workspace: Workspace, settings: Settings, last: str) -> list[Parent]:
    """The outside models that had a part in the model of the stage `last`."""

    def parent(name: str, role: str, gave_weights: bool) -> Parent:
        checkpoint = named_checkpoint(workspace, name)
        name = checkpoint.location if checkpoint.revision else name
        return Parent(name, role, gave_weights, checkpoint.revision, _licence(checkpoint))

    stages = stages_behind(workspace, last)
    student = settings.distill.student if "distill" in stages else None
    found = [parent(settings.model.name, "base model", not student)]
    teachers = [(teacher, "teacher that labelled") for teacher in settings.data.teachers()]
    if settings.synthesize.enabled and settings.synthesize.teacher:
        teachers.append((settings.synthesize.teacher, "teacher"))
    for teacher, role in teachers:
        if isinstance(teacher, ServedModel):
            found.append(Parent(teacher.model, f"{role}, behind an endpoint", False))
        else:
            found.append(parent(teacher, role, False))
    if "merge" in stages:
        found += [parent(name, "merged in", not student) for name in _merged(workspace, settings)]
    if student:
        found.append(parent(student, "student", True))
    return list(dict.fromkeys(found))


def training_sources(workspace: Workspace) -> Counter[str]:
    train = pq.read_table(workspace.split("train"), columns=["source"])
    return Counter(train["source"].to_pylist())


def model_labelled(workspace: Workspace) -> int:
    """How many training problems have a teacher's label."""
    with pq.ParquetFile(workspace.split("train")) as train:
        batches = train.iter_batches(256, columns=["extra"])
        return sum(LABELLED_BY in json.loads(each.as_py()) for b in batches for each in b["extra"])


def hub_datasets(settings: Settings) -> list[str]:
    paths = [each.path for each in settings.data.sources if each.role in ("split", "train")]
    if settings.prefer.enabled and settings.prefer.pairs:
        paths.append(settings.prefer.pairs)
    if settings.rl.enabled and settings.rl.uses_scorer and settings.scorer.labels:
        paths.append(settings.scorer.labels)
    return sorted({path.removeprefix(HUB).strip("/") for path in paths if path.startswith(HUB)})


def _merged(workspace: Workspace, settings: Settings) -> list[str]:
    """The outside models in the merge that was kept, and not those that were only tried."""
    if not (outsiders := settings.merge.outsiders()):
        return []
    chosen = read_manifest(workspace.artifacts("merge"))["chosen"]
    kept = (candidate for candidate in merge_grid(settings.merge) if candidate.name == chosen)
    return [name for candidate in kept for name in candidate.partners if name in outsiders]


def _licence(checkpoint: Checkpoint) -> str | None:
    """The licence that the model's card declares, or None if the card cannot be read."""
    with suppress(NightschoolError, OSError, ValueError, YAMLError):
        card = checkpoint.file("README.md")
        head = card and re.match(r"\s*---\n(.*?)\n---", card.read_text("utf-8-sig"), re.DOTALL)
        match head and yaml_codec(keep_comments=False).load(head[1]):
            case {"license_name": str(name)} | {"license": str(name)}:
                return name
            case {"license": list(names)}:
                return ", ".join(map(str, names))
    return None
