"""Whether two mathematical answers are the same. Only symbolic expressions need sympy."""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from nightschool.grading.extract.latex import squeeze, tidy, unmarked
from nightschool.grading.extract.numbers import TooLargeError, exact_value, is_float
from nightschool.grading.math.collections import (
    LIST,
    TUPLE,
    UNION,
    Collection,
    has_variable,
    nesting,
    read_collection,
    split_name,
)
from nightschool.grading.math.units import split_unit, units_conflict

FLOAT_NOISE = Fraction(1, 10**13)
DEEPEST_NESTING = 16

_PLAIN_NUMBER = re.compile(r"(?:\\?\$)?(-?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d{1,4})?)")
_WORDS = re.compile(r"\(?([^\W\d_]+(?:[ '-]+[^\W\d_]+)*)\)?")
# Compared as text only: math-verify would read `2 3` as a sum, a clock time as a quotient and a
# word as a product.
_ONLY_TEXT = re.compile(r"\d \d|\d ?:|\d_|(?<![\\{A-Za-z])(?!sin|cos|tan|log|exp)[A-Za-z]{4,}")
_RELATION = re.compile(r"[=<>]|\\(?:[lg][et]|ne|in)(?![a-z])")
_LEADING_ZEROS = re.compile(r"^0+(?=\d)")


class Equivalence:
    """Compares numbers, text and collections itself, and leaves expressions to `symbols_agree`."""

    def __init__(self, symbols_agree: Callable[[str, str], bool]) -> None:
        self._symbols_agree = symbols_agree

    def difference(self, reference: str, answer: str) -> str | None:
        """Why `answer` is not `reference`, or None when it is. Both are LaTeX or plain text."""
        # Nearly every answer is a plain number, which needs none of the parsing below.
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
        (name, value), (answer_name, answer_value) = split_name(reference), split_name(answer)
        wanted, given = read_collection(value), read_collection(answer_value)
        if wanted and given:
            return self._collection_difference(wanted, given, depth + 1)
        if given and given.shape == LIST:
            # `1/2 or 0.5` is one answer written twice.
            differences = (self._difference(reference, item, depth + 1) for item in given.items)
            wrong = next(filter(None, differences), None)
            return "several answers where one is wanted" if wrong and given.items[1:] else wrong
        if wanted and wanted.shape == LIST:
            return self._collection_difference(wanted, Collection(LIST, [answer]), depth + 1)
        renamed = name and answer_name and name.lower() != answer_name.lower()
        if renamed or "=" in value or "=" in answer_value:
            return self._equation_difference(reference, answer)
        if (wanted or given) and not _RELATION.search(answer_value if wanted else value):
            return "a different kind of answer"
        return self._quantity_difference(value, answer_value)

    def _collection_difference(
        self, wanted: Collection, given: Collection, depth: int
    ) -> str | None:
        # `x = 4, y = -1` answers a question whose reference is the point (4, -1).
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
        if _RELATION.search(answer) and (_RELATION.search(reference) or has_variable(reference)):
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
            return None if words[1].casefold() == answer_words[1].casefold() else "different text"
        if (wanted is not None and answer_words) or (words and given is not None):
            return "a different kind of answer"
        if not answer or _ONLY_TEXT.search(reference) or _ONLY_TEXT.search(answer):
            return "different text"
        return self._symbolic_difference(reference, answer)

    def _symbolic_difference(self, reference: str, answer: str) -> str | None:
        same = self._symbols_agree(unmarked(reference), unmarked(answer))
        return None if same else "a different expression"
