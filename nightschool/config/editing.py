"""Changing values in params.yaml, and keeping its comments and its order."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from nightschool.config.settings import parse_whole, read_params
from nightschool.config.yaml import yaml_codec
from nightschool.core.errors import InputError

_TEXT_KEYS = ("prompt.system", "prompt.answer")
"""The settings whose values `set` takes as plain text, since prose may hold a colon or a `#`."""


def edited(path: Path, assignments: Sequence[str], *, called: str | None = None) -> str:
    """The file's text after each `key=value`, provided that the result is valid.

    `called` is the result's name in the error that says otherwise.
    """
    document = read_params(path, keep_comments=True) or CommentedMap()
    assign_all(document, assignments)

    codec = yaml_codec(keep_comments=True)
    codec.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    result = io.StringIO()
    codec.dump(document, result)
    values = yaml_codec(keep_comments=False).load(result.getvalue())
    parse_whole(values, called or f"{path.name} is unchanged. The new version")
    return result.getvalue()


def assign_all(document: Any, assignments: Sequence[str]) -> None:
    """Make each `key=value` in nested mappings and lists."""
    for each in assignments:
        key, equals, text = each.partition("=")
        if not (equals and all(key.split("."))):
            raise InputError(f"{each} is not of the form KEY=VALUE, as in rl.steps=200.")
        _assign(document, key, text if _is_text(key, text) else _value(key, text))


def assignment(key: str, value: object) -> str:
    """The `key=value` that gives the setting this Python value."""
    if "=" in key:
        raise InputError(f"{key} is not a setting. Give the key and its value apart.")
    if isinstance(plain := plain_value(key, value), str):
        with suppress(InputError):
            if _is_text(key, plain) or _value(key, plain) == plain:  # It needs no quotes.
                return f"{key}={plain}"
    elif key in _TEXT_KEYS:
        raise InputError(f"{key} is text, and cannot be {value!r}. Quote it.")
    quoted = json.dumps(plain, ensure_ascii=False)  # JSON's own escapes would split an emoji.
    return f"{key}={''.join(c if c.isprintable() else _escaped(c) for c in quoted)}"


def _escaped(character: str) -> str:
    return f"\\U{ord(character):08x}"


def plain_value(key: str, value: object) -> Any:
    """The value in JSON's types. A path becomes text, and NumPy's numbers become Python's."""

    def converted(other: Any) -> object:
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    try:
        return json.loads(json.dumps(value, default=converted, allow_nan=False))
    except (TypeError, ValueError):
        raise InputError(
            f"{key} cannot be {value!r}. Give text, a finite number, true, false, null, or a list "
            "or mapping of those."
        ) from None


def listed_values(key: str, text: str) -> Iterator[object]:
    """The values in `A,B`, each read as `set` reads one. Brackets and quotes may hold commas."""
    pieces = text.split(",")
    while pieces:
        piece = pieces.pop(0)
        if _is_text(key, piece) and not piece.lstrip().startswith(("'", '"')):
            if piece.startswith(" "):
                raise InputError(
                    f"A comma in {key} may be part of the text. Quote each value, as in "
                    f"""'{key}="Think, then answer.","Answer."'."""
                )
            if piece:
                yield piece
                continue
        if not piece.strip():
            raise InputError(f'{key} has an empty value. Write null or "" if you mean one.')
        while pieces and piece.lstrip()[0] in "[{'\"" and not _is_yaml(piece):
            piece += f",{pieces.pop(0)}"
        yield _value(key, piece, keep_comments=False)


def _is_yaml(text: str) -> bool:
    with suppress(InputError):
        _value("", text)
        return True
    return False


def _is_text(key: str, text: str) -> bool:
    """Besides prose, a pattern or a template of columns is text that YAML would misread."""
    parent, name = f".{key}".split(".")[-2:]
    is_pattern = name == "answer_format" or parent == "columns"
    return key in _TEXT_KEYS or (
        is_pattern and "{" in text and not text.startswith(("'", '"', "["))
    )


def _value(key: str, text: str, *, keep_comments: bool = True) -> Any:
    try:
        return yaml_codec(keep_comments).load(text)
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
    # In YAML's other styles, odd characters and the spaces at a folded line's end are lost.
    if isinstance(value, str) and (len(value) > 1000 or not value.replace("\n", "").isprintable()):
        value = DoubleQuotedScalarString(value)
    document[_place(document, last, key)] = value


def _place(container: object, part: str, key: str) -> Any:
    if isinstance(container, dict):
        return part
    if not isinstance(container, list):
        raise InputError(f"{key} is not a setting: what comes before `{part}` is a single value.")
    if not (part.isdecimal() and int(part) < len(container)):
        raise InputError(f"{key} needs a number from 0 to {len(container) - 1} in place of {part}.")
    return int(part)
