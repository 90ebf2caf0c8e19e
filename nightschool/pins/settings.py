"""Settings as a pin holds them: without those that have their default, so a new one reruns nothing.

defaults.json records the default with which each setting was introduced. A setting whose default
is no longer that one is never left out, so a changed default cannot pass unseen.
"""

import json
from collections.abc import Collection, Mapping
from importlib.resources import files
from typing import Any

from pydantic import BaseModel

from nightschool.config.settings import Settings, parse_settings
from nightschool.config.stages.data import Source
from nightschool.core.stages import Stage

FIRST_DEFAULTS: Mapping[str, Any] = json.loads((files(__package__) / "defaults.json").read_bytes())


def pinned_settings(
    settings: Settings, sections: Collection[str], always: Collection[str] = ()
) -> dict[str, Any]:
    """The values of `sections`. The dotted keys in `always` are kept whatever their value."""

    def prune(value: object, dumped: Any, key: str) -> Any:
        if isinstance(value, list):
            return [prune(*pair, key) for pair in zip(value, dumped, strict=True)]
        if isinstance(value, dict):
            return {name: prune(each, dumped[name], key) for name, each in value.items()}
        if not isinstance(value, BaseModel):
            return dumped
        kept = {}
        for name in dumped:
            inner, own = f"{key}.{name}".lstrip("."), getattr(value, name)
            pruned = prune(own, dumped[name], inner)
            first = {} if isinstance(own, BaseModel) else FIRST_DEFAULTS.get(inner, pruned)
            if inner in always or own != type(value).model_fields[name].default or pruned != first:
                kept[name] = pruned
        if isinstance(value, Source) and value.unlabelled:  # Left out, its role would be train.
            kept["role"] = value.role
        if isinstance(value, Source) and value.environment:  # Left out, it might imply another.
            kept["grader"] = value.grader
        return kept

    values: dict[str, Any] = prune(
        settings, settings.model_dump(mode="json", include=set(sections)), ""
    )
    return values


def spelt_out(stage: Stage, pin: Mapping[str, Any]) -> dict[str, Any]:
    """The pin with its default settings written in, as a manifest records it for people to read."""
    pinned = pin.get("settings")
    if pinned is None or pinned.get(stage.name) == {"enabled": False}:
        return dict(pin)
    sections = {name: values for name, values in pinned.items() if name in stage.settings}
    others = {name: values for name, values in pinned.items() if name not in sections}
    settings = parse_settings(sections, f"The pin of {stage.name}")
    return {**pin, "settings": settings.model_dump(mode="json", include={*stage.settings}) | others}
