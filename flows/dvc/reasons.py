"""Why a stage is in the state that it is in, in words."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.stages import STAGES, Stage
from nightschool.core.workspace import Workspace
from nightschool.pins.parts import VERSIONED
from nightschool.pins.pins import differences
from nightschool.pins.settings import spelt_out

from .plan import StagePlan

MOST_REASONS = 2

_STATES = {
    "nothing": "cached",
    "restore": "cached",
    "run": "stale",
    "wait": "waiting",
    "running": "running",
}
_PHRASES = {
    "never run": "it has not run yet",
    "command": "its entry in dvc.yaml changed",
    "always": "it runs every time",
}


def state(plan: StagePlan, settings: Settings) -> str:
    disabled = plan.stage in STAGES and not settings.enabled(plan.stage)
    return "disabled" if disabled and plan.action != "running" else _STATES[plan.action]


def why(plan: StagePlan, workspace: Workspace, pins: Mapping[Path, str]) -> str:
    match plan.action:
        case "nothing":
            return "kept although stale" if _manifest(workspace, plan).get("kept") else ""
        case "restore":
            return "will be restored from the cache"
        case "running":
            return "in progress"
        case "wait":
            return f"after {_listed(plan.waiting_on, ', ')}"
    reasons = []
    for change in plan.changed:
        path = workspace.root / change
        if path in pins and plan.stage in STAGES and (old := _manifest(workspace, plan).get("pin")):
            found = _pin_changes(STAGES[plan.stage], old, json.loads(pins[path]))
            reasons += found or ["its pin changed"]
        else:
            fate = "changed" if path.exists() else "is missing"
            reasons.append(_PHRASES.get(change, f"{change} {fate}"))
    return _listed(list(dict.fromkeys(reasons)), "; ")


def _manifest(workspace: Workspace, plan: StagePlan) -> dict[str, Any]:
    try:
        return read_manifest(workspace.artifacts(plan.stage))
    except (OSError, InputError):
        return {}


def _pin_changes(stage: Stage, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    if old["enabled"] != new["enabled"]:
        return ["it was switched on or off"]
    raised = [
        f"{name} is now version {version}: {' '.join(changes).rstrip('.')}"
        for name, version in new.get("versions", {}).items()
        if (changes := VERSIONED[name].changes[old.get("versions", {}).get(name, 1) - 1 :])
    ]
    with suppress(InputError):  # A newer Nightschool made the outputs, with settings unknown here.
        old, new = spelt_out(stage, old), spelt_out(stage, new)
    changed = [
        _describe(key, before, after)
        for part in ("settings", "inputs", "code", "libraries")
        for key, before, after in differences(old.get(part), new.get(part), part)
        # A library or a module that comes or goes does so for a reason that is already given.
        if part in ("settings", "inputs") or None not in (before, after)
    ]
    return raised + changed


def _describe(key: str, old: Any, new: Any) -> str:
    part, _, name = key.partition(".")
    if part == "code":
        return f"{name.removeprefix('nightschool.').replace('.', '/')}.py changed"
    if part == "inputs":
        return f"{name} {'is new' if old is None else 'is gone' if new is None else 'changed'}"
    before, after = (value if isinstance(value, str) else json.dumps(value) for value in (old, new))
    brief = len(before + after) <= 60 and "\n" not in before + after
    return f"{name} changed from {before} to {after}" if brief else f"{name} changed"


def _listed(items: list[str], separator: str) -> str:
    rest = [f"and {len(items) - MOST_REASONS} more"] if len(items) > MOST_REASONS else []
    return separator.join(items[:MOST_REASONS] + rest)
