"""Answers made of parts: lists, sets, tuples, intervals, unions, matrices and equations."""

import re
from dataclasses import dataclass
from itertools import accumulate

from nightschool.grading.extract.latex import trim, unmarked
from nightschool.grading.extract.numbers import NUMERAL

LIST = "list"
UNION = "union"
TUPLE = "()"

_NESTING = r"(?P<open>\\begin|\\?\{|[(\[])|(?P<close>\\end|\\?\}|[)\]])"


def _outside_brackets(separator: str, keep: str = "(?!)") -> re.Pattern[str]:
    return re.compile(rf"{keep}|(?P<separator>{separator})|{_NESTING}")


_CONJUNCTION = r"(?<![\\\w])(?i:or|and)\b"
_LISTED = _outside_brackets(
    rf"[,;](?:[ ~]*{_CONJUNCTION})?|{_CONJUNCTION}",
    keep=rf"(?<![\d,.])(?:{NUMERAL})(?!,?\d)",  # 2,300 is a number, but 1,2,300 is a list.
)
_COMMA = _outside_brackets("[,;]")
_CUP = _outside_brackets(r"\\cup(?![a-z])")
_EQUALS = _outside_brackets(r"(?<![<>!])=|\\(?:in|approx)(?![a-z])")

_BRACKETED = re.compile(r"(\\\{|\\langle|[(\[{])(.*?)(\\\}|\\rangle|[)\]}])")
_SHAPES = {r"\{\}": LIST, "{}": LIST, r"\langle\rangle": TUPLE}
_MATRIX = re.compile(r"\\begin\{([pb]?matrix)\}((?:(?!\\begin).)*)\\end\{\1\}")
_PLUS_MINUS = re.compile(r"\\pm(?![a-z])")
_NAME = re.compile(
    r"(?:\\?[A-Za-z]+\b|[A-Za-z]+|[ '])++(?:_\{?\w+\}?)?(?:\([^()]*\))?|\([a-z, ]+\)"
)
_VARIABLE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{1,2}(?![A-Za-z])")


@dataclass(frozen=True, slots=True)
class Collection:
    shape: str
    """LIST or UNION, which are unordered, or a tuple's or interval's brackets, such as `[)`."""
    items: list[str]


def read_collection(text: str) -> Collection | None:
    """The outermost parts of tidy LaTeX, or None for a single value."""
    if len(items := _split(text, _LISTED)) > 1:
        return Collection(LIST, _both_signs(items))
    if len(items := _split(text, _CUP)) > 1:
        return Collection(UNION, items)
    if matrix := _MATRIX.fullmatch(text):
        rows = [trim(row).replace("&", ",") for row in matrix[2].split(r"\\") if trim(row)]
        return Collection(TUPLE, [f"({row})" if "," in row else row for row in rows])
    if (bracketed := _BRACKETED.fullmatch(text)) and (items := _split(bracketed[2], _COMMA)):
        brackets = bracketed[1] + bracketed[3]
        shape = _SHAPES.get(brackets, brackets)
        if len(items) > 1 or brackets == r"\{\}":
            return Collection(shape, _both_signs(items) if shape == LIST else items)
    items = _both_signs([text])
    return Collection(LIST, items) if len(items) > 1 else None


def split_name(text: str) -> tuple[str | None, str]:
    """Split an answer into a name and a value: `x = 5` gives ("x", "5").

    `9 - 4 = 5` gives (None, "5"). An equation such as `2x = 10` is returned whole, with no name.
    """
    sides = _split(text, _EQUALS)
    if len(sides) < 2 or len(_split(text, _LISTED)) > 1:
        return None, text
    first = unmarked(sides[0])
    named = _NAME.fullmatch(first) is not None and not first.lower().startswith("not ")
    if first and not named and has_variable(first):
        return None, text
    # In `\frac{1}{3} \approx 0.33` the answer is the exact side.
    exact = len(sides) > 1 + named and first and text.rfind(r"\approx") > text.rfind("=")
    return first.replace(" ", "") if named else None, sides[-2 if exact else -1]


def nesting(text: str) -> int:
    """The most brackets that are open at once."""
    steps = (bool(token["open"]) - bool(token["close"]) for token in _COMMA.finditer(text))
    return max(accumulate(steps, initial=0))


def has_variable(text: str) -> bool:
    return _VARIABLE.search(text) is not None


def _split(text: str, pattern: re.Pattern[str]) -> list[str]:
    """The parts between separators outside all brackets, or none if a bracket closes early."""
    parts, start, depth = [], 0, 0
    for token in pattern.finditer(text):
        depth += bool(token["open"]) - bool(token["close"])
        if depth < 0:
            return []
        if token["separator"] and depth == 0:
            parts.append(trim(text[start : token.start()]))
            start = token.end()
    return [*parts, trim(text[start:])]


def _both_signs(items: list[str]) -> list[str]:
    signed = []
    for item in items:
        if len(_PLUS_MINUS.findall(item)) == 1:
            signed += [_PLUS_MINUS.sub("+", item), _PLUS_MINUS.sub("-", item)]
        else:
            signed.append(item)
    return signed
