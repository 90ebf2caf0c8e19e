"""Whether two mathematical answers are the same. Only symbolic expressions need sympy."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

from nightschool.grading.extract.latex import squeeze, tidy, unmarked
from nightschool.grading.extract.numbers import TooLargeError, exact_value, is_float
from nightschool.grading.math.collections import (
    LIST,
    RELATION,
    TUPLE,
    UNION,
    Collection,
    coordinates,
    has_variable,
    is_one_variable,
    nesting,
    read_collection,
    sides,
    split_name,
)
from nightschool.grading.math.inequalities import read_solution, without_set_builder
from nightschool.grading.math.units import split_unit, units_conflict

FLOAT_NOISE = Fraction(1, 10**13)
DEEPEST_NESTING = 16

_PLAIN_NUMBER = re.compile(r"(?:\\?\$)?(-?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d{1,4})?)")
# Letters joined by minus signs, as in R-r, are an expression and not a hyphenated word.
_WORDS = re.compile(r"\(?(?!\w\w?(?: ?- ?\w\w?)+\)?$)([^\W\d_]+(?:[ '-]+[^\W\d_]+)*)\)?")
# Compared as text only: math-verify would read `2 3` as a sum, a clock time as a quotient and a
# word as a product.
_ONLY_TEXT = re.compile(r"\d \d|\d ?:|\d_|(?<![\\{A-Za-z])(?!sin|cos|tan|log|exp)[A-Za-z]{4,}")
# One or two letters are symbols, whose case matters, unless they are an option or a short word.
_SYMBOLS = re.compile(r"(?!(?i:[a-e]|no|on|up|ok|i[ivx]|vi)$)[A-Za-z]{1,2}")
_DECIMALS = re.compile(r"-?[\d,]+(?:\.(\d+))?")
_LEADING_ZEROS = re.compile(r"^0+(?=\d)")


class Equivalence:
    """Compares numbers, text and collections itself, and leaves expressions to `symbols_agree`."""

    def __init__(self, symbols_agree: Callable[[str, str], bool]) -> None:
        self._symbols_agree = symbols_agree

    def difference(self, reference: str, answer: str) -> str | None:
        """Why `answer` is not `reference`, or None when it is. Both are LaTeX or plain text."""
        # Nearly every answer is a plain number, which needs none of the parsing below.
        if reference == answer and answer.isdecimal():
            return None
        wanted, given = _PLAIN_NUMBER.fullmatch(reference), _PLAIN_NUMBER.fullmatch(answer)
        if wanted and given:
            same = Decimal(wanted[1].replace(",", "")) == Decimal(given[1].replace(",", ""))
            return None if same else "a different number"
        reference = tidy(reference)
        return (
            self._difference(reference, tidy(answer), 0) if reference else "the reference is empty"
        )

    def _difference(self, reference: str, answer: str, depth: int) -> str | None:
        if squeeze(reference) == squeeze(answer):
            return None
        if depth + nesting(answer) > DEEPEST_NESTING:
            return "nested too deeply"
        if _is_false_equation(answer):
            return "a false equation"
        reference, answer = _as_intervals(reference, answer)
        (name, value), (answer_name, answer_value) = split_name(reference), split_name(answer)
        wanted, given = read_collection(value), read_collection(answer_value)
        if wanted and given:
            aligned = _aligned(name, wanted, answer_name, given)
            if aligned is None:
                return "values of different variables"
            return self._collection_difference(*aligned, depth + 1)
        if given and given.shape == LIST:
            # `1/2 or 0.5` is one answer written twice.
            differences = (self._difference(reference, item, depth + 1) for item in given.items)
            wrong = next(filter(None, differences), None)
            return "several answers where one is wanted" if wrong and given.items[1:] else wrong
        if wanted and wanted.shape == LIST:
            return self._collection_difference(wanted, Collection(LIST, [answer]), depth + 1)
        renamed = name and answer_name and not _same_name(name, answer_name)
        if renamed or "=" in value or "=" in answer_value:
            return self._equation_difference(reference, answer)
        if (wanted or given) and not RELATION.search(answer_value if wanted else value):
            return "a different kind of answer"
        return self._quantity_difference(value, answer_value)

    def _collection_difference(
        self, wanted: Collection, given: Collection, depth: int
    ) -> str | None:
        # `4, -1` answers a question whose reference is the point (4, -1).
        if wanted.shape != given.shape and (wanted.shape, given.shape) != (TUPLE, LIST):
            return "different brackets"
        if len(wanted.items) != len(given.items):
            return f"{len(given.items)} items for the reference's {len(wanted.items)}"
        if wanted.shape not in (LIST, UNION):
            pairs = zip(wanted.items, given.items, strict=True)
            return (
                "different items" if any(self._difference(*pair, depth) for pair in pairs) else None
            )
        unmatched = list(given.items)
        for item in wanted.items:
            match = next(
                (other for other in unmatched if not self._difference(item, other, depth)), None
            )
            if match is None:
                return "different items"
            unmatched.remove(match)
        return None

    def _equation_difference(self, reference: str, answer: str) -> str | None:
        # math-verify compares only the right side of an answer's equation. That suits `(x-3)(x+3) =
        # x^2-9`, but `2x = 10` must not match the reference 10.
        if RELATION.search(answer) and (RELATION.search(reference) or has_variable(reference)):
            return self._symbolic_difference(reference, answer)
        return "an equation on one side only"

    def _quantity_difference(self, reference: str, answer: str) -> str | None:
        value, unit = split_unit(reference)
        answer_value, answer_unit = split_unit(answer, expected=bool(unit))
        if answer_unit and not unit:
            value, unit = split_unit(reference, expected=True)
        if units_conflict(unit, answer_unit):
            return "a different unit"
        return self._value_difference(unmarked(value), unmarked(answer_value))

    def _value_difference(self, reference: str, answer: str) -> str | None:
        if squeeze(_LEADING_ZEROS.sub("", reference)) == squeeze(_LEADING_ZEROS.sub("", answer)):
            return None
        wanted = given = None
        try:
            wanted = exact_value(reference)
            given = exact_value(answer)
        except TooLargeError:
            if wanted is not None:
                return "a number too large to be the reference"
        if wanted is not None and given is not None:
            noise = FLOAT_NOISE * abs(wanted) if is_float(reference) else 0
            return None if abs(wanted - given) <= noise else "a different number"

        words, answer_words = _WORDS.fullmatch(reference), _WORDS.fullmatch(answer)
        if words and answer_words:
            return None if _same_word(words[1], answer_words[1]) else "different text"
        if (wanted is not None and answer_words) or (words and given is not None):
            return "a different kind of answer"
        if not answer or _ONLY_TEXT.search(reference) or _ONLY_TEXT.search(answer):
            return "different text"
        return self._symbolic_difference(reference, answer)

    def _symbolic_difference(self, reference: str, answer: str) -> str | None:
        same = self._symbols_agree(unmarked(reference), unmarked(answer))
        return None if same else "a different expression"


def _as_intervals(reference: str, answer: str) -> tuple[str, str]:
    """Both answers, with solved inequalities as intervals where the other side can match one."""
    reference, answer = without_set_builder(reference), without_set_builder(answer)
    wanted, given = read_solution(reference), read_solution(answer)
    if wanted and given and wanted.unknown == given.unknown:
        return wanted.intervals, given.intervals
    if wanted and _is_intervals(answer):
        return wanted.intervals, answer
    if given and _is_intervals(reference):
        return reference, given.intervals
    return reference, answer


def _is_intervals(text: str) -> bool:
    collection = read_collection(split_name(text)[1])
    return collection is not None and collection.shape != LIST


def _aligned(
    name: str | None, wanted: Collection, answer_name: str | None, given: Collection
) -> tuple[Collection, Collection] | None:
    """The collections with named coordinates as tuples in one order. None if the names conflict."""
    point, answer_point = coordinates(name, wanted), coordinates(answer_name, given)
    if point and answer_point and point.keys() == answer_point.keys():
        in_order = [answer_point[each] for each in point]
        return Collection(TUPLE, [*point.values()]), Collection(TUPLE, in_order)
    named_items = given.shape == LIST and any(split_name(item)[0] for item in given.items)
    if wanted.shape == TUPLE and named_items:
        if not answer_point or (point and point.keys() & answer_point.keys()):
            return None
        return wanted, Collection(TUPLE, [*answer_point.values()])
    if point and not named_items and (given.shape == TUPLE or not is_one_variable(point)):
        return Collection(TUPLE, [*point.values()]), given
    return wanted, given


def _is_false_equation(answer: str) -> bool:
    """Whether two sides are unequal numbers, as in `1080 = 1081`. The last may be rounded."""
    chain = sides(answer)
    if len(chain) < 2 or r"\approx" in answer:
        return False
    with suppress(TooLargeError):
        *earlier, last = (exact_value(unmarked(side)) for side in chain)
        decimal = _DECIMALS.fullmatch(chain[-1])
        rounding = Fraction(1, 10 ** len(decimal[1] or "")) if decimal else 0
        return last is not None and any(
            value not in (None, last) and abs(last - (value or 0)) >= rounding for value in earlier
        )
    return False


def _same_name(one: str, other: str) -> bool:
    """Whether two names agree. `x` agrees with `x_1`, but `x_1` does not with `x_2`."""
    if ("_" in one) != ("_" in other):
        one, other = one.partition("_")[0], other.partition("_")[0]
    return one == other or (len(one.partition("_")[0]) > 2 and one.lower() == other.lower())


def _same_word(one: str, other: str) -> bool:
    return one == other if _SYMBOLS.fullmatch(one) else one.casefold() == other.casefold()
