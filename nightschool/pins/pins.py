"""The pins: for each stage, a small file that changes exactly when its result might."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nightschool.config.expectations import Expectations, read_expectations
from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import read_record, record_text, replace_text
from nightschool.core.stages import MODELS, OPTIONAL, STAGES, Stage
from nightschool.core.versions import PARTS
from nightschool.core.workspace import Workspace
from nightschool.models import hub
from nightschool.models.base_model import base_checkpoint, template_model
from nightschool.models.checkpoint import REFERENCE, named_checkpoint, reference_text
from nightschool.pins import legacy
from nightschool.pins.code import Checkout, is_checkout
from nightschool.pins.inputs import BASELINES_STAGE, outside_models, stage_inputs
from nightschool.pins.libraries import installed_versions
from nightschool.pins.parts import parts_used
from nightschool.pins.settings import pinned_settings
from nightschool.pins.start import StartLock


def current_pins(workspace: Workspace, settings: Settings) -> dict[Path, str]:
    """The text that each output of the pin stage should have now."""
    _check_models_lock(workspace.models_lock)
    expectations = read_expectations(workspace.root)
    base = base_checkpoint(workspace, settings)
    checkout = Checkout(workspace) if is_checkout(workspace) else None
    is_legacy = not checkout and legacy.has_legacy_pins(workspace)
    lock = StartLock.in_force(workspace, settings)

    pins = {workspace.model("base") / REFERENCE: reference_text(workspace, base)}
    data: list[dict[str, Any]] = []
    choosing_on_dev = {"sft": settings.sft.dev_every, "distill": settings.budget.compares}
    for name, stage in STAGES.items():
        if not settings.enabled(name) and name.rpartition("@")[2] in (*MODELS, *OPTIONAL):
            pins[workspace.pin(name)] = record_text(
                {"enabled": False} | lock.pinned(name, settings)
            )
            continue
        if reads_dev := choosing_on_dev.get(name):
            stage = replace(stage, grades=(*stage.grades, "dev"))
        as_legacy = is_legacy and legacy.covers(stage)
        parts = parts_used(stage, settings)
        pin: dict[str, Any] = {
            "enabled": True,
            "settings": _settings(stage, settings, expectations, as_legacy=as_legacy),
            "inputs": stage_inputs(workspace, stage, settings, as_legacy=as_legacy),
        }
        if as_legacy:
            pin |= legacy.legacy_fields(stage, settings, parts)
        else:
            pin["versions"] = {key: part.version for key, part in parts.items()}
            pin["libraries"] = installed_versions(n for p in parts.values() for n in p.libraries)
        if checkout:
            unused = [p.package for key, p in PARTS.items() if p.package and key not in parts]
            pin["code"] = checkout.reachable(f"nightschool.stages.{stage.module}", unused)
        if name in ("ingest", "curate"):
            data.append(pin)
        elif reads_dev:
            # As a dependency in dvc.yaml, dev would rerun the stage even where it is not read.
            pin["inputs"] |= {"what the dev split is made from": digest(data)[:16]}
        if name == "rl" and settings.rl.uses_scorer:
            # The scorer's other inputs are RL's own too.
            pin["inputs"] |= {"the scorer": digest(pins[workspace.pin("scorer")])[:16]}
        pins[workspace.pin(name)] = record_text(pin | lock.pinned(name, settings))
    if checkout:
        checkout.remember()
    return pins


def write_pins(pins: Mapping[Path, str]) -> None:
    for path, text in pins.items():
        if not path.is_file() or path.read_bytes() != text.encode():
            replace_text(path, text)


def update_revisions(workspace: Workspace, settings: Settings) -> None:
    """Move each hub model of the settings to its newest revision."""
    _check_models_lock(workspace.models_lock)
    others = [name for stage in STAGES for name in outside_models(stage, settings).values()]
    for name in filter(None, {settings.model.name, template_model(settings), *others}):
        if named_checkpoint(workspace, name).revision:
            hub.locked_revision(workspace.models_lock, name, update=True)


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key at which two pins differ, with its two values."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _check_models_lock(lock: Path) -> None:
    cure = (
        "Put back a copy, or keep one revision of each model. Deleting it instead moves every hub "
        "model to its newest revision, which reruns what follows from those that have moved."
    )
    if lock.exists() and not isinstance(read_record(lock, cure).get("models"), dict):
        raise InputError(f"{lock} is damaged. {cure}")


def _settings(
    stage: Stage, settings: Settings, expectations: Expectations, *, as_legacy: bool
) -> dict[str, Any]:
    if stage.name != BASELINES_STAGE:
        evaluate = settings.evaluate.model_copy(update={"baselines": []})
        settings = settings.model_copy(update={"evaluate": evaluate})
    values = pinned_settings(settings, stage.settings, legacy.SETTINGS if as_legacy else ())
    if not settings.enabled(stage.name):
        tools = values.get("prompt", {}).get("tools")
        values = {stage.name: {"enabled": False}}
        if stage.name == "synthesize" and tools:  # Worked solutions still call them.
            values["prompt"] = {"tools": tools}
    if stage.suite:
        values["expectations"] = expectations.model_dump(mode="json", include={stage.suite})
    return values
