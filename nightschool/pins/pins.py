"""The pins: for each stage, a small file that changes exactly when its result might."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nightschool.config.data import DataSettings, Source
from nightschool.config.endpoint import ServedModel
from nightschool.config.expectations import Expectations, read_expectations
from nightschool.config.judge import require_url
from nightschool.config.settings import Settings
from nightschool.core.hashing import FileHashes
from nightschool.core.plugins import plugin_digest
from nightschool.core.records import record_text, replace_text
from nightschool.core.workspace import MODELS, STAGES, Workspace
from nightschool.grading.judge import HEARING
from nightschool.models import hub
from nightschool.models.checkpoint import REFERENCE, named_checkpoint, reference_text
from nightschool.pins import code, libraries
from nightschool.pins.inputs import fingerprint, tool_inputs

_SUITES = {"curate": "problems", "difficulty": "difficulty", "synthesize": "traces"}


def current_pins(workspace: Workspace, settings: Settings) -> dict[Path, str]:
    """The text that each output of the pin stage should have now."""
    expectations = read_expectations(workspace.root)
    base = named_checkpoint(workspace, settings.model.name)
    pins = {workspace.model("base") / REFERENCE: reference_text(workspace, base)}
    for stage in STAGES:
        pins[workspace.pin(stage)] = record_text(_pin(workspace, stage, settings, expectations))
    return pins


def write_pins(pins: Mapping[Path, str]) -> None:
    for path, text in pins.items():
        if not path.is_file() or path.read_bytes() != text.encode():
            replace_text(path, text)


def update_revisions(workspace: Workspace, settings: Settings) -> None:
    """Move each hub model of the settings to its newest revision."""
    others = [name for stage in STAGES for name in _models(stage, settings).values()]
    for name in {settings.model.name, *others}:
        if named_checkpoint(workspace, name).revision:
            hub.locked_revision(workspace.models_lock, name, update=True)


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key at which two pins differ, with its two values."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _pin(
    workspace: Workspace, stage: str, settings: Settings, expectations: Expectations
) -> dict[str, Any]:
    enabled = settings.enabled(stage)
    if not enabled and stage.rpartition("@")[2] in MODELS:
        return {"enabled": False}

    name = f"nightschool.stages.{stage.partition('@')[0]}"
    module = code.read(name)
    assert module is not None
    tools = settings.prompt.tools
    sections = set(module.parameters) - {"runtime"}
    values = settings.model_dump(mode="json", include=sections)
    if not enabled:
        values = {stage: {"enabled": False}}
        if stage == "synthesize" and tools:  # Worked solutions still call them.
            values["prompt"] = settings.prompt.model_dump(mode="json", include={"tools"})
    if stage in _SUITES:
        values["expectations"] = expectations.model_dump(mode="json", include={_SUITES[stage]})

    inputs = {
        role: named_checkpoint(workspace, model).content
        for role, model in _models(stage, settings).items()
    }
    if stage == "ingest":
        inputs |= fingerprint(workspace.root, settings.data, FileHashes(workspace.state))
    if stage == "prefer" and settings.prefer.pairs:
        pairs = DataSettings(sources=[Source(path=settings.prefer.pairs)])
        inputs = fingerprint(workspace.root, pairs, FileHashes(workspace.state))
    if tools and "prompt" in values:
        inputs |= tool_inputs(workspace, tools, called=stage != "sft")
    if stage == "rl":
        functions = filter(None, (reward.function for reward in settings.rl.rewards.values()))
        inputs |= {name: plugin_digest(workspace.root, name) for name in functions}
    # A GGUF file is evaluated only where there is something to run it.
    if stage == "evaluate@quantize" and settings.quantize.gguf and shutil.which("llama-server"):
        inputs["llama-server"] = "on the PATH"
    reachable = code.reachable_code(name)
    if settings.data.judges() and "nightschool.grading.registry" in reachable.modules:
        reachable = code.reachable_code(name, HEARING)
    return {
        "enabled": True,
        "settings": values,
        "inputs": inputs,
        "code": reachable.modules,
        "libraries": libraries.versions(reachable.libraries),
    }


def _models(stage: str, settings: Settings) -> dict[str, str]:
    """The models that a stage uses and that no earlier stage hands to it, by their role."""
    if stage == "ingest":  # It writes a judge's hash into the problems, for the stages that grade.
        for served in (each for each in settings.data.judges() if isinstance(each, ServedModel)):
            require_url("judge", served, settings.runtime.endpoint)
        return {
            f"the judge {each}": each for each in settings.data.judges() if isinstance(each, str)
        }
    if stage == "rl" and settings.rl.enabled:
        names = filter(None, (reward.model for reward in settings.rl.rewards.values()))
        return {f"the reward model {name}": name for name in names}
    if stage == "synthesize" and settings.synthesize.enabled:
        teacher = settings.synthesize.teacher or settings.model.name
        if not isinstance(teacher, ServedModel):
            return {"the teacher": teacher}
        # A served model is pinned by its settings alone, but it too must be there to be found.
        require_url("teacher", teacher, settings.runtime.endpoint)
    if stage == "merge" and settings.merge.enabled:
        return {f"the partner {name}": name for name in settings.merge.outsiders()}
    if stage == "distill" and settings.distill.enabled and settings.distill.student:
        return {"the student": settings.distill.student}
    return {}
