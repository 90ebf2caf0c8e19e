"""Write the reference in docs/settings.md from the fields of `nightschool.config`.

    python scripts/settings_reference.py    # Or `make docs`.

The text above the page's marker is written by hand, and is kept. Docstrings are read from the
source here, because pydantic's `use_attribute_docstrings` would parse it at every import.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from nightschool.config.settings import Settings

PAGE = Path(__file__).parents[1] / "docs/settings.md"
MARKER = "<!-- `make docs` writes all that follows, from the docstrings in nightschool/config. -->"

Model = type[BaseModel]
Schema = dict[str, Any]

_TYPES = {"boolean": "`true` or `false`", "null": "`null`", "string": "text"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_NO_REAL_LIMIT = 2**63


def page() -> str:
    """The text that docs/settings.md should have."""
    introduction, marker, _ = PAGE.read_text(encoding="utf-8").partition(MARKER)
    if not marker:
        raise SystemExit(f"{PAGE.name} has lost this line, after its introduction:\n{MARKER}")
    return "\n\n".join([introduction + marker, *_blocks()]) + "\n"


def docstring(model: Model, name: str) -> str:
    """The docstring under a field, in the nearest class of `model`'s ancestry that declares it."""
    owner = next(each for each in model.__mro__ if name in inspect.get_annotations(each))
    if name not in _docstrings(owner):
        raise SystemExit(f"The setting {owner.__name__}.{name} needs a docstring under it.")
    return _docstrings(owner)[name]


@cache
def _docstrings(owner: type) -> dict[str, str]:
    found = {}
    for statement, following in pairwise(_classes(inspect.getfile(owner))[owner.__name__].body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


@cache
def _classes(file: str) -> dict[str, ast.ClassDef]:
    module = ast.parse(Path(file).read_bytes())
    return {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}


def _blocks() -> Iterator[str]:
    """The headings, paragraphs and tables. A class that several keys share gets one table."""
    sections = list(_sections(Settings, ""))
    keys: dict[str, list[str]] = {}
    for key, model, _ in sections:
        keys.setdefault(model.__name__, []).append(key)
    anchors = {name: re.sub(r"\W", "", first).lower() for name, (first, *_) in keys.items()}

    yield "## Top level"
    yield _table(Settings, anchors, skip={key for key, _, _ in sections})
    for key, model, meaning in sections:
        first, *others = keys[model.__name__]
        if key != first:
            continue
        yield f"{'###' if '.' in key else '##'} `{key}`"
        if "." not in key:
            yield _with_links(meaning)
        if others:
            yield f"The same keys go under {', '.join(f'`{each}`' for each in others)}."
        yield _table(model, anchors, skip=set())


def _sections(model: Model, prefix: str) -> Iterator[tuple[str, Model, str]]:
    """The dotted key, class and docstring of each section within `model`, at any depth."""
    for name, field in model.model_fields.items():
        for key, inner in _models(field.annotation, prefix + name):
            yield key, inner, docstring(model, name)
            yield from _sections(inner, f"{key}.")


def _models(annotation: Any, key: str) -> Iterator[tuple[str, Model]]:
    origin = get_origin(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield key, annotation
    step = ".N" if origin is list else ".NAME" if origin is dict else ""
    for argument in get_args(annotation):
        yield from _models(argument, key + step)


def _table(model: Model, anchors: dict[str, str], skip: set[str]) -> str:
    schemas = model.model_json_schema()["properties"]
    rows = [["Key", "Type", "Default", "Meaning"], ["---"] * 4]
    for name, field in model.model_fields.items():
        if name not in skip:
            meaning = _with_links(docstring(model, name))
            rows.append([f"`{name}`", _type(schemas[name], anchors), _default(field), meaning])
    escaped = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def _type(schema: Schema, anchors: dict[str, str]) -> str:
    """A field's JSON schema in words."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[section](#{anchors[name]})" if name in anchors else "any value"
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if members := schema.get("anyOf"):
        words = [
            "a list of them" if member.get("items") == members[0] else _type(member, anchors)
            for member in members
        ]
        return " or ".join(words)
    if schema["type"] == "array":
        return f"list of {_type(schema['items'], anchors)}"
    if schema["type"] == "object":
        (values,) = schema.get("patternProperties", {}).values() or [schema["additionalProperties"]]
        return f"mapping from name to {_type(values, anchors)}"
    bounds = [
        f"{sign} {schema[word]:.15g}"
        for word, sign in _BOUNDS.items()
        if word in schema and schema[word] < _NO_REAL_LIMIT
    ]
    return f"{_TYPES.get(schema['type'], schema['type'])} {', '.join(bounds)}".strip()


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "" if isinstance(default, BaseModel) else f"`{_as_yaml(default)}`"


def _as_yaml(value: object) -> str:
    match value:
        case BaseModel():
            return _as_yaml(value.model_dump(exclude_defaults=True))
        case dict():
            return "{" + ", ".join(f"{key}: {_as_yaml(each)}" for key, each in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(_as_yaml, value)) + "]"
        case str():
            return value or '""'
        case _:
            return json.dumps(value).replace("e-0", "e-")


def _with_links(text: str) -> str:
    """Turn each mention such as docs/gate.md#the-decision into a link under that page's title."""

    def link(mention: re.Match[str]) -> str:
        title = (PAGE.parent / mention[2]).read_text(encoding="utf-8").partition("\n")[0]
        return f"[{title.removeprefix('# ')}]({mention[1]})"

    return re.sub(r"docs/(([\w-]+\.md)(?:#[\w-]+)?)", link, text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
