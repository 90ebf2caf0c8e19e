"""The times that `status` expects: those of the last rehearsal, or else of an earlier run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import read_record, write_record
from nightschool.core.stages import STAGES
from nightschool.core.timings import last_full_seconds
from nightschool.core.workspace import Workspace


def store_estimates(
    workspace: Workspace, settings: Settings, pins: Mapping[Path, str], seconds: Mapping[str, float]
) -> None:
    keys = _keys(settings, pins)
    write_record(workspace.estimates, {"seconds": {keys[name]: seconds[name] for name in STAGES}})


def expected_times(
    workspace: Workspace, settings: Settings, pins: Mapping[Path, str]
) -> dict[str, dict[str, Any]]:
    """The `seconds` of each stage that has any, and what they are `estimated_from`."""
    rehearsed = {}
    with suppress(FileNotFoundError, InputError, KeyError):
        rehearsed = read_record(workspace.estimates)["seconds"]
    times = {}
    for stage, key in _keys(settings, pins).items():
        if key in rehearsed:
            times[stage] = {"seconds": rehearsed[key], "estimated_from": "rehearsal"}
        elif (seconds := last_full_seconds(workspace, stage)) is not None:
            times[stage] = {"seconds": seconds, "estimated_from": "earlier run"}
    return times


def _keys(settings: Settings, pins: Mapping[Path, str]) -> dict[str, str]:
    """An estimate holds while the data, the models, `runtime` and the stage's settings do."""
    by_stage = {path.stem: json.loads(text) for path, text in pins.items()}

    def chosen(stage: str) -> object:
        return stage, by_stage[stage].get("settings"), by_stage[stage].get("inputs")

    shared = (
        chosen("ingest"),
        chosen("curate"),
        settings.model.name,
        settings.runtime.model_dump_json(),
    )
    return {stage: digest(shared, chosen(stage))[:16] for stage in STAGES}
