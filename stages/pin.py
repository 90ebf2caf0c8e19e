"""Write down, for each stage, what DVC cannot see: settings, code, libraries, models, sources."""

from nightschool.config.settings import read_settings
from nightschool.pins.pins import current_pins, write_pins
from nightschool.workspace import Workspace


def run(workspace: Workspace) -> None:
    write_pins(current_pins(workspace, read_settings(workspace.params)))
