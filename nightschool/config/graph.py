"""The entry in the `vars` of dvc.yaml that says which formats a workspace is in."""

from pathlib import Path
from typing import Any

from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError


def read_marker(path: Path) -> dict[str, Any]:
    return marker_in(read_yaml(path), path)


def marker_in(graph: Any, path: Path) -> dict[str, Any]:
    """The entry within `graph`, which was read from `path`. Changing it changes `graph`."""
    try:
        marker: dict[str, Any] = next(
            each["nightschool"] for each in graph["vars"] if "nightschool" in each
        )
        if "format" in marker:
            return marker
    except (KeyError, StopIteration, TypeError):
        pass
    raise InputError(
        f"{path} is not Nightschool's: its `vars` name no format. If it was cut short, put back a "
        "copy. Otherwise make a workspace with `nightschool init`."
    )
