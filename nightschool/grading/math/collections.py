"""Answers made of parts: lists, sets, tuples, intervals, unions, matrices and equations."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from nightschool.grading.extract.latex import trim, unmarked
from nightschool.grading.extract.numbers import NUMERAL

LIST = "list"
UNION = "union"
TUPLE = "()"

GREEK = (
    r"\\(?:alpha|beta|gamma|delta|(?:var)?epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma"
    r"|tau|(?:var)?phi|chi|psi|omega)(?![a-z])"
)
"""A Greek letter that serves as a variable."""
RELATION = re.compile(r"[=<>]|\\(?:[lg][et]|ne|in)(?![a-z])")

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
    r"(?:\\(?:overline|overrightarrow|bar|vec|hat) ?\{[A-Za-z]+\}|\\?[^\W\d_]+|[ '])++"
    r"(?:_(?:\{[^{}]+\}|\\?\w+))?(?:\^\{-1\})?(?:\([^()]*\))?"
    r"|\([a-z\\, ]+\)|\[[A-Z]{3,}\]|\\frac\{d[a-z]\}\{d[a-z]\}"
    # A length or a modulus. `|x| = 5` is an equation with two solutions.
    r"|\| ?(?:(?:[A-Z](?:_\{\d\})? ?)+|z|\\(?:overline|overrightarrow|vec) ?\{?[A-Za-z]+\}?) ?\|"
)
_VARIABLE = re.compile(rf"(?<![\\A-Za-z])[A-Za-z]{{1,2}}(?![A-Za-z])|{GREEK}")
_AXES = ("xyz", "abcd", "pq", "uv")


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
    chain = sides(text)
    if len(chain) < 2:
        return None, text
    first = unmarked(chain[0])
    named = _NAME.fullmatch(first) is not None and not first.lower().startswith("not ")
    if first and not named and has_variable(first):
        return None, text
    # In `\frac{1}{3} \approx 0.33` the answer is the exact side.
    exact = len(chain) > 1 + named and first and text.rfind(r"\approx") > text.rfind("=")
    return first.replace(" ", "") if named else None, chain[-2 if exact else -1]


def sides(text: str) -> list[str]:
    """The sides of an equation or a chain of them. Anything else, a list too, is one side."""
    if "=" not in text and "\\in" not in text and "\\approx" not in text:
        return [text]
    chain = _split(text, _EQUALS)
    return chain if len(chain) > 1 and len(_split(text, _LISTED)) < 2 else [text]


def coordinates(name: str | None, collection: Collection) -> dict[str, str] | None:
    """The values of `y = 2, x = 1` or `(x, y) = (1, 2)` by name, or None if not so named.

    Names such as x, y and z are put in their usual order. Others stay as they were written.
    """
    if collection.shape == TUPLE and name and name.startswith("("):
        names, values = name[1:-1].split(","), collection.items
    elif collection.shape == LIST:
        pairs = [split_name(item) for item in collection.items]
        names, values = [each for each, _ in pairs if each], [value for _, value in pairs]
    else:
        return None
    if not 1 < len(set(names)) == len(names) == len(values):
        return None
    named = dict(zip(names, values, strict=True))
    usual = any(set(names) <= set(axes) for axes in _AXES) or is_one_variable(names)
    return dict(sorted(named.items())) if usual and collection.shape == LIST else named


def is_one_variable(names: Iterable[str]) -> bool:
    """Whether the names differ only in their subscripts, as the roots x_1 and x_2 do."""
    return len({name.partition("_")[0] for name in names}) == 1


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
