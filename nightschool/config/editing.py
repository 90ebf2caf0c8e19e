"""Changing values in params.yaml, and keeping its comments and its order."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from nightschool.config.settings import parse_whole, read_params
from nightschool.config.yaml import yaml_codec
from nightschool.core.errors import InputError

_TEXT_KEYS = ("prompt.system", "prompt.answer")
"""The settings whose values `set` takes as plain text, since prose may hold a colon or a `#`."""


def edited(path: Path, assignments: Sequence[str]) -> str:
    """The file's text after each `key=value`, provided that the result is valid."""
    document = read_params(path, keep_comments=True) or CommentedMap()
    assign_all(document, assignments)

    codec = yaml_codec(keep_comments=True)
    codec.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    result = io.StringIO()
    codec.dump(document, result)
    values = yaml_codec(keep_comments=False).load(result.getvalue())
    parse_whole(values, f"{path.name} is unchanged. The new version")
    return result.getvalue()


def assign_all(document: Any, assignments: Sequence[str]) -> None:
    """Make each `key=value` in nested mappings and lists."""
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and all(key.split("."))):
            raise InputError(f"{assignment} is not of the form KEY=VALUE, as in rl.steps=200.")
        _assign(document, key, text if _is_text(key, text) else _value(key, text))


def _is_text(key: str, text: str) -> bool:
    """Besides prose, a pattern or a template of columns is text that YAML would misread."""
    parent, name = f".{key}".split(".")[-2:]
    is_pattern = name == "answer_format" or parent == "columns"
    return key in _TEXT_KEYS or (
        is_pattern and "{" in text and not text.startswith(("'", '"', "["))
    )


def _value(key: str, text: str) -> Any:
    try:
        return yaml_codec(keep_comments=True).load(text)
    except (YAMLError, ValueError):
        raise InputError(
            f"The value of {key} is not valid YAML. If it is text, quote it."
        ) from None


def _assign(document: Any, key: str, value: object) -> None:
    *parents, last = key.split(".")
    for part in parents:
        place = _place(document, part, key)
        child = document[place] if isinstance(document, list) else document.get(place)
        if child is None:
            document[place] = CommentedMap()
        elif isinstance(child, str) and key.startswith("data.sources.") and part.isdecimal():
            document[place] = CommentedMap(path=child)
        document = document[place]
    document[_place(document, last, key)] = value


def _place(container: object, part: str, key: str) -> Any:
    if isinstance(container, dict):
        return part
    if not isinstance(container, list):
        raise InputError(f"{key} is not a setting: what comes before `{part}` is a single value.")
    if not (part.isdecimal() and int(part) < len(container)):
        raise InputError(f"{key} needs a number from 0 to {len(container) - 1} in place of {part}.")
    return int(part)
