"""Write down, for each stage, what DVC cannot see: settings, versions, models and sources."""

import shutil

from nightschool.config.graph import read_marker
from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError
from nightschool.core.records import is_stage_output
from nightschool.core.stages import OPTIONAL, STAGES
from nightschool.core.workspace import Workspace
from nightschool.pins.pins import current_pins, write_pins


def run(workspace: Workspace) -> None:
    settings = read_settings(workspace.params)
    # Only our own commands migrate dvc.yaml, and `dvc repro` does not.
    version = read_marker(workspace.root / "dvc.yaml")["format"]
    for stage in (name for name in OPTIONAL if version < STAGES[name].since_format):
        if settings.enabled(stage):
            raise InputError(
                f"{stage}.enabled is true, and dvc.yaml is in a format that has no {stage} stage. "
                "`nightschool status` adds the stage."
            )
        # What a later commit left there would be read, though no dependency records it.
        if is_stage_output(workspace.artifacts(stage)):
            shutil.rmtree(workspace.artifacts(stage))
    write_pins(current_pins(workspace, settings))
