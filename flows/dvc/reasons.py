"""Why a stage is in the state that it is in, in words."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import STAGES, Workspace
from nightschool.pins.pins import differences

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


def state(forecast: StagePlan, settings: Settings) -> str:
    disabled = forecast.stage in STAGES and not settings.enabled(forecast.stage)
    return "disabled" if disabled and forecast.action != "running" else _STATES[forecast.action]


def why(forecast: StagePlan, workspace: Workspace, pins: Mapping[Path, str]) -> str:
    match forecast.action:
        case "nothing":
            return "kept although stale" if _manifest(workspace, forecast).get("kept") else ""
        case "restore":
            return "will be restored from the cache"
        case "running":
            return "in progress"
        case "wait":
            return f"after {_listed(forecast.waiting_on, ', ')}"
    reasons = []
    for change in forecast.changed:
        path = workspace.root / change
        if path in pins and (old := _manifest(workspace, forecast).get("pin")):
            found = [_describe(*each) for each in differences(old, json.loads(pins[path]))]
            reasons += found or ["its pin changed"]
        else:
            fate = "changed" if path.exists() else "is missing"
            reasons.append(_PHRASES.get(change, f"{change} {fate}"))
    return _listed(list(dict.fromkeys(reasons)), "; ")


def _manifest(workspace: Workspace, forecast: StagePlan) -> dict[str, Any]:
    try:
        return read_manifest(workspace.artifacts(forecast.stage))
    except (OSError, InputError):
        return {}


def _describe(key: str, old: Any, new: Any) -> str:
    part, _, name = key.partition(".")
    if not name:
        return "it was switched on or off"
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
