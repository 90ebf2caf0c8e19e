"""Reading solved inequalities and set-builder notation as intervals."""

import re
from typing import NamedTuple

from nightschool.grading.extract.latex import unmarked
from nightschool.grading.math.collections import GREEK

_UNKNOWN = re.compile(rf"[A-Za-z]|{GREEK}")
_SET_BUILDER = re.compile(
    rf"\\\{{ ?(?:{_UNKNOWN.pattern}) ?(?:\\in ?(?:\\mathbb\{{R\}}|R) ?)?"
    r"(?:\||:|\\(?:mid|vert|colon)(?![a-z]))(.+)\\\}"
)
_SIGN = re.compile(r"([<>]|\\(?:[lg]e|ne)(?![a-z]))")
_OR = re.compile(r",? ?\bor\b")
_AND = re.compile(r",? ?\band\b")
_NO_BOUND = re.compile(r"[=,]|\b(?:and|not)\b|^$")
_MIRRORED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le", r"\ne": r"\ne"}


class Solution(NamedTuple):
    unknown: str
    intervals: str
    """An interval or a union of intervals, in tidy LaTeX."""


class _Bound(NamedTuple):
    """An inequality with the unknown alone on its left."""

    unknown: str
    sign: str
    value: str


def without_set_builder(text: str) -> str:
    r"""The condition of a set such as `\{x \mid x > 2\}`. Other text is returned as it is."""
    builder = _SET_BUILDER.fullmatch(unmarked(text)) if text.startswith(r"\{") else None
    return builder[1].strip() if builder else text


def read_solution(text: str) -> Solution | None:
    """The intervals of `x > 2`, `1 < x < 3` or `x < 1 or x > 3`. None if it is not so solved."""
    if not _SIGN.search(text):
        return None
    unknowns, intervals = set(), []
    for alternative in _OR.split(unmarked(text)):
        conditions = [_bounds(condition) for condition in _AND.split(alternative)]
        bounds = [bound for condition in conditions for bound in condition]
        if not all(conditions) or (interval := _interval(bounds)) is None:
            return None
        unknowns |= {bound.unknown for bound in bounds}
        intervals.append(interval)
    return Solution(unknowns.pop(), r" \cup ".join(intervals)) if len(unknowns) == 1 else None


def _bounds(condition: str) -> list[_Bound]:
    parts = [part.strip() for part in _SIGN.split(condition)]
    if any(_NO_BOUND.search(part) for part in parts):
        return []
    match parts:
        case [left, sign, right] if _UNKNOWN.fullmatch(left) and not _UNKNOWN.fullmatch(right):
            return [_Bound(left, sign, right)]
        case [left, sign, right] if _UNKNOWN.fullmatch(right) and not _UNKNOWN.fullmatch(left):
            return [_Bound(right, _MIRRORED[sign], left)]
        case [left, first, middle, second, right] if _UNKNOWN.fullmatch(middle):
            return [_Bound(middle, _MIRRORED[first], left), _Bound(middle, second, right)]
    return []


def _interval(bounds: list[_Bound]) -> str | None:
    """Where all the bounds hold, if there is at most one lower and one upper bound."""
    if [bound.sign for bound in bounds] == [r"\ne"]:
        return rf"(-\infty,{bounds[0].value}) \cup ({bounds[0].value},\infty)"
    lower = [{">": "(", r"\ge": "["}[s] + value for _, s, value in bounds if s in (">", r"\ge")]
    upper = [value + {"<": ")", r"\le": "]"}[s] for _, s, value in bounds if s in ("<", r"\le")]
    if len(lower) > 1 or len(upper) > 1 or len(lower + upper) < len(bounds):
        return None
    return ",".join((lower or [r"(-\infty"]) + (upper or [r"\infty)"]))
