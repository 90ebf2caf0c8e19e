import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.workspace import Workspace
from nightschool.flows.references import open_reference


@pytest.fixture
def opened():
    """Opens a reference in a shell's workspace, after these changes to its params.yaml."""

    def opened(shell, reference, *changes, cwd=None):
        workspace = Workspace(shell.root)
        workspace.params.write_text(edited(workspace.params, changes))
        return open_reference(workspace, read_settings(workspace.params), reference, cwd)

    return opened
