"""Reading a list of items, from a JSON array or as people write one."""

import re

from nightschool.grading.extract.json_text import json_in, read_json, unfenced, write_json
from nightschool.grading.extract.latex import plain, unwrap
from nightschool.grading.extract.parsed_answer import UnreadableError
from nightschool.grading.extract.prose import stated_answers

_BULLET = re.compile(r"^ {0,8}(?:[-*•]|\d{1,3}[.)]) +(?=\S)", re.MULTILINE)
_SEPARATOR = re.compile(r"[,;、\uff0c]| > ")
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\\?\{([^{}]*?)\\?\}")
_QUOTED = re.compile(r"\"([^\"]*)\"|'([^']*)'")
_JSON = re.compile(r"\[\s*[\[{\"\n]|\{\s*\"[^\"]*\"\s*:")


def read_items(text: str) -> list[str]:
    """The items of a JSON array, of several lines, or of one line with commas between them."""
    text = unfenced(text)
    if _JSON.match(text):
        return _array_items(read_json(text))
    if '["' in text:
        raise UnreadableError("has words around its array")
    lines = [line for line in _BULLET.sub("", text).splitlines() if line.strip()]
    if len(lines) == 1:
        lines = _SEPARATOR.split(_inside(_BRACKETED, unwrap(plain(lines[0])).removesuffix(".")))
    items = (_inside(_QUOTED, _inside(_BRACKETED, line.strip().rstrip(","))) for line in lines)
    if found := [item for item in items if item]:
        return found
    if _BRACKETED.fullmatch(text):
        return []
    raise UnreadableError("lists nothing")


def list_in(prose: str) -> str:
    """The list in prose: a JSON array, the lines with bullets, a stated answer, or all of it."""
    # "[2]" alone is more often the name of an item than a list.
    if (found := json_in(prose)) and not found.strip("[]").isdigit():
        return found
    bulleted = [line for line in prose.splitlines() if _BULLET.match(line)]
    return "\n".join(bulleted) or next(stated_answers(prose), prose)


def _array_items(value: object) -> list[str]:
    if not isinstance(value, list) or any(isinstance(each, dict | list) for each in value):
        raise UnreadableError("is not a flat list")
    return [each if isinstance(each, str) else write_json(each) for each in value]


def _inside(enclosure: re.Pattern[str], text: str) -> str:
    enclosed = enclosure.fullmatch(text)
    return enclosed.expand(r"\1\2").strip() if enclosed else text
