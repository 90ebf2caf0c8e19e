"""Pins for a workspace made by Nightschool 0.1, which pinned the hash of its own code.

DVC's lock file, its run cache, its remote and our checkpoints are all keyed by a pin's bytes. Such
a workspace therefore keeps those bytes, and all that it has stored stays valid. The hashes that 0.1
wrote stand for version 1 of every part, and a later version or a newer setting is added to them.

legacy.json is frozen. It holds the settings and parts that 0.1 had, the libraries of each piece of
its code, and each module's hash with a 1 for each piece, in order, that imported the module.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from nightschool.config.graph import read_marker
from nightschool.config.settings import Settings
from nightschool.core.hashing import digest
from nightschool.core.stages import Stage
from nightschool.core.versions import Part
from nightschool.core.workspace import Workspace
from nightschool.pins.libraries import installed_versions

_FROZEN = json.loads((files(__package__) / "legacy.json").read_bytes())

SETTINGS = frozenset(_FROZEN["settings"])
"""The keys that 0.1 wrote into a pin even when they had their default."""


def has_legacy_pins(workspace: Workspace) -> bool:
    """Newer workspaces say `pins: 2` in dvc.yaml, which travels with dvc.lock to every clone."""
    return "pins" not in read_marker(workspace.root / "dvc.yaml")


def covers(stage: Stage) -> bool:
    return stage.module in _FROZEN["libraries"]


def legacy_fields(stage: Stage, settings: Settings, parts: Mapping[str, Part]) -> dict[str, Any]:
    """What such a pin holds in place of `versions` and `libraries`."""
    piece = f"{stage.module} with a judge"
    if not (settings.data.judges() and piece in _FROZEN["libraries"]):
        piece = stage.module
    newer = {n: part for n, part in parts.items() if part.version > 1 or n not in _FROZEN["parts"]}
    libraries = [library for part in newer.values() for library in part.libraries]
    return {
        "code": _modules(piece),
        "libraries": installed_versions(_FROZEN["libraries"][piece] + libraries),
        **({"versions": {name: part.version for name, part in newer.items()}} if newer else {}),
    }


def legacy_tool_hash(name: str) -> str:
    piece = f"tool {name}"
    return digest(_modules(piece), installed_versions(_FROZEN["libraries"][piece]))[:16]


def _modules(piece: str) -> dict[str, str]:
    column = list(_FROZEN["libraries"]).index(piece)
    entries = {name: entry.split() for name, entry in _FROZEN["modules"].items()}
    return {name: code for name, (code, users) in entries.items() if users[column] == "1"}
