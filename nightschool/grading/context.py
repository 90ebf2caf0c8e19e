"""Where grading happens. A problem cannot hold that, or it would differ by machine."""

from contextlib import suppress
from pathlib import Path

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_section
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace


def here() -> Workspace:
    """The current folder stands in where there is no workspace, as for `nightschool grade`."""
    with suppress(InputError):
        return Workspace.find()
    return Workspace(Path.cwd())


def runtime_of(workspace: Workspace) -> RuntimeSettings:
    if not workspace.params.is_file():
        return RuntimeSettings()
    return read_section(workspace.params, "runtime").runtime


def changed_since_ingest(what: str) -> InputError:
    return InputError(
        f"{what} has changed since its problems were read. Run again, and they will be read anew."
    )
