"""Write down, for each stage, what DVC cannot see: settings, versions, models and sources."""

from nightschool.config.settings import read_settings
from nightschool.core.workspace import Workspace
from nightschool.pins.pins import current_pins, write_pins


def run(workspace: Workspace) -> None:
    write_pins(current_pins(workspace, read_settings(workspace.params)))
