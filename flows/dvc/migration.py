"""Bringing a workspace's dvc.yaml to the present format, with all that its user added to it."""

import io
from typing import Any

from nightschool.config.graph import marker_in, read_marker
from nightschool.config.yaml import read_yaml, yaml_codec
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.records import check_format, replace_text
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace

from .template import template_folder

FORMAT = 5

DROPPED_DEPS = {2: [("rl", "artifacts/sft/model")]}
"""The dependencies that each format took from a stage. The shipped file has the added ones."""


def migrate(workspace: Workspace) -> None:
    """Rewrite an older dvc.yaml in the present format, and keep the earlier file beside it."""
    path = workspace.root / "dvc.yaml"
    version = read_marker(path)["format"]
    check_format(path, version, FORMAT)
    if version == FORMAT:
        return

    graph = read_yaml(path, keep_comments=True)
    shipped = read_yaml(template_folder() / "dvc.yaml", keep_comments=True)
    stages = graph.get("stages") or {}
    for later in range(version + 1, FORMAT + 1):
        new = [name for name, stage in STAGES.items() if stage.since_format == later]
        if taken := [name for name in new if name in stages]:
            raise InputError(
                f"dvc.yaml has a stage of yours named {taken[0]}, and Nightschool now has one of "
                "that name. Rename yours, and run again."
            )
        for stage, dep in DROPPED_DEPS.get(later, []):
            if dep in (deps := (stages.get(stage) or {}).get("deps") or []):
                deps.remove(dep)
    marker_in(graph, path)["format"] = FORMAT
    if version == 1:  # No pin of that time can match a later one, so there is none to keep.
        marker_in(graph, path)["pins"] = marker_in(shipped, path)["pins"]
    _add_missing(graph, shipped)

    text = io.StringIO()
    yaml_codec(keep_comments=True).dump(graph, text)
    earlier = path.with_name(f"dvc.format{version}.yaml")
    earlier.write_bytes(path.read_bytes())
    replace_text(path, text.getvalue())
    console.print(
        f"dvc.yaml is now in format {FORMAT}, with your own stages kept. "
        f"The earlier file is {earlier.name}."
    )


def _add_missing(own: Any, shipped: Any) -> None:
    """Put each entry that `own` lacks after the one that it follows in `shipped`."""
    place = 0
    if isinstance(own, dict) and isinstance(shipped, dict):
        for key, value in shipped.items():
            if own.get(key) is None:
                own.insert(place, key, value)  # type: ignore[attr-defined]
            else:
                _add_missing(own[key], value)
            place = list(own).index(key) + 1
    elif isinstance(own, list) and isinstance(shipped, list):
        for entry in shipped:
            if _name(entry) not in map(_name, own):
                own.insert(place, entry)
            place = list(map(_name, own)).index(_name(entry)) + 1


def _name(entry: object) -> object:
    """The name of a list entry, which is a name or a mapping from a name to its options."""
    return next(iter(entry), None) if isinstance(entry, dict) else entry
