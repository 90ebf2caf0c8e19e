"""Reading references that are more than one final answer: aliases, labels, sets and objects."""

import json
import re
from collections.abc import Callable, Mapping

from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_json, cell_structure, cell_text, is_blank
from nightschool.data.formats.columns import key
from nightschool.data.formats.rows import BadRow
from nightschool.grading.extract.code_blocks import last_block

_ALIAS_KEYS = ("text", "value", "aliases", "normalizedaliases")
_FLAG = re.compile(r"[01]|true|false|O|[BI]-\w+")
_BETWEEN_ITEMS = re.compile(r"[,;\n]")


def aliases(cell: object) -> list[str]:
    """The answers that a cell lists as equally right, or none if it is no such list.

    Text counts only if it lists strings, since `[1, 2]` is an interval.
    """
    value = cell_structure(cell)
    if not isinstance(value, list | dict):
        return []
    if (
        isinstance(cell, str)
        and isinstance(value, list)
        and not all(isinstance(item, str | dict) for item in value)
    ):
        return []
    return list(dict.fromkeys(filter(None, _texts(value))))


def _texts(value: object) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)] if _is_flat(value) else []
    if not isinstance(value, dict):
        return [cell_text(value)]
    # SQuAD gives texts with their places, and TriviaQA a value with its aliases.
    fields = {key(name): each for name, each in value.items()}
    if "aliases" in fields or fields.keys() <= {*_ALIAS_KEYS, "answerstart", "answerend"}:
        return [text for name in _ALIAS_KEYS for text in _texts(fields.get(name))]
    return []


def _is_flat(items: list[object]) -> bool:
    """Whether a list holds no list. One that does may be a matrix, or the parts of an answer."""
    return not any(isinstance(item, list) for item in items)


def _json(cell: object) -> str:
    if not isinstance(cell, str):
        return cell_json(cell)
    block = last_block(cell, ("json",)) if not cell.startswith(("{", "[", '"')) else None
    value = cell_structure(text := block.code if block else cell)
    try:
        return cell_json(json.loads(text) if isinstance(value, str) else value)
    except ValueError:
        raise BadRow(reasons.NOT_JSON, cell) from None


def _items(cell: object) -> list[str]:
    value = cell_structure(cell)
    items = value if isinstance(value, list) else _BETWEEN_ITEMS.split(cell_text(value))
    return list(dict.fromkeys(filter(None, map(cell_text, items))))


def _set(cell: object) -> str:
    items = cell_structure(cell)
    if isinstance(items, list) and len(items) > 2 and all(map(_FLAG.fullmatch, _items(items))):
        raise BadRow(reasons.FLAGS)
    return cell_json(_items(cell))


def _ranking(cell: object) -> str:
    relevance = cell_structure(cell)
    if isinstance(relevance, dict):  # Parquet gives each row the keys of all the others.
        return cell_json({item: gain for item, gain in relevance.items() if not is_blank(gain)})
    if isinstance(relevance, list) and len(_items(relevance)) < len(relevance):
        raise BadRow(reasons.NOT_RANKING)
    return cell_json(_items(cell))


STRUCTURED: Mapping[str, Callable[[object], str]] = {
    "json": _json,
    "set": _set,
    "ranking": _ranking,
    "box": lambda cell: (
        cell_json(v) if isinstance(v := cell_structure(cell), list | dict) else cell_text(v)
    ),
}
"""For each grader of structured answers, the function that writes a cell as its reference."""
