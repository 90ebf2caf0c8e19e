r"""Whether an answer that equals the reference only restates the question.

`\boxed{23 \times 47}` equals 1081, but rewarding it would teach a model to copy the question. An
answer is judged by the numbers, letters and functions that it is written with, so that reordering
or padding a copy does not help. One that is written like the reference is never a restatement.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction

from nightschool.grading.extract.latex import MATH_SPAN, squeeze, tidy, unmarked
from nightschool.grading.extract.numbers import (
    NUMBER_WORDS,
    NUMERAL,
    WRITTEN_NUMBER,
    TooLargeError,
    exact_value,
    number_spelling,
)
from nightschool.grading.extract.short_answer import LONGEST_ANSWER
from nightschool.grading.math.collections import RELATION, read_collection, sides, split_name
from nightschool.grading.math.inequalities import read_solution, without_set_builder
from nightschool.grading.math.units import split_unit

MOST_COMPARISONS = 6
"""How many of a question's formulas may be compared with the reference, for one answer."""

_COMMON = {Fraction(0), Fraction(1), Fraction(2)}
"""Numbers that a question and a calculation often share by chance."""

_DECIMAL = re.compile(r"(?:\\?\$)?-?[\d,.]+(?:\\?%| ?\\text\{[ A-Za-z]+\})?")
_SYMBOL = re.compile(
    rf"(?P<number>{WRITTEN_NUMBER.pattern})|\^\{{-?\d+\}}|\\[A-Za-z]+|[^\W\d]|[!|/^<>=]"
)
_ONE_NUMBER = re.compile(rf"[-+]? ?(?:{WRITTEN_NUMBER.pattern})")
_FRACTION = re.compile(r"(\d+)/(0*[1-9]\d*)")
_DIVISION = re.compile(r"frac|/|\\div|\\over|[÷¼-¾⅐-⅞]")
_NUMBER = re.compile(rf"{NUMERAL}|[a-z]+(?:-[a-z]+)?")
_GROUP = re.compile(r"\([^()]+\)")
_BRACKETS = re.compile(r"[({][^(){}]*[)}]")
_ARITHMETIC = re.compile(r"(?:\\frac|[-+*/\d.,(){}\[\] ])+")
_ONE_OPERATION = re.compile(r"\d+\^\{-?\d+\}|\d+!|\\binom\{\d+\}\{\d+\}")

_NAMED_OPERATION = re.compile(
    r"\b(?:power|raised|squared|cubed|(?:square|cube|root|log|logarithm) of|factorial"
    r"|absolute value|(?:sum|product|difference|quotient) of \d)"
    r"|\d ?(?:choose|times|plus|minus|(?:divided|multiplied) by|[+*\u00d7÷]) ?\d",
    re.IGNORECASE,
)
_NAMED_NOTATION = re.compile(
    r"decimal|(?:as|to) an? (?:\w+ )?fraction|mixed number|notation|factori[sz]|simpl|lowest terms",
    re.IGNORECASE,
)
_LAYOUT = re.compile(r"\\(?:begin|end)\{(?:align|equation|eqnarray|gather)\w*\*?\}|&(?==)")
# A word or a punctuation mark. Two or three letters beside an operator are a product, as in ab + c.
_PROSE = re.compile(
    r"(?<![\\\w{^*/+(])(?<![-+*/] )(?!(?:sin|cos|tan|log|ln)\b|[a-z]{2,3} ?(?:[+*/^=)]|- ))"
    r"[A-Za-z]{2,}\b|[^\x00-\x7f]+|[:?]|[.,;](?: |$)"
)

Agree = Callable[[str, str], bool]
"""Whether a reference and an answer are equal in value."""


def restates(question: str, reference: str, answer: str, agree: Agree) -> bool:
    """Whether `answer`, which equals `reference` in value, leaves the question's work undone."""
    if not question or answer == reference:
        return False
    if _DECIMAL.fullmatch(answer) and _DECIMAL.fullmatch(reference):
        return False
    reference, answer = tidy(reference), tidy(answer)
    if not _is_restated(question, reference, answer, agree):
        return False
    # `1081 = 23 * 47` and `23 * 47, or 1081` hold the result too.
    listed = read_collection(answer)
    parts = listed.items if listed else sides(answer)
    return len(parts) < 2 or not any(
        agree(reference, part) and not _is_restated(question, reference, part, agree)
        for part in parts
    )


def copies(question: str, answer: str, agree: Agree) -> bool:
    """Whether an answer restates the question, as far as that shows without a reference."""
    if _DECIMAL.fullmatch(answer):
        return False
    given = _value(tidy(answer))
    if _exact(given) is not None and _calculates_with(question, given):
        return True
    formulas = [_value(formula) for formula in _formulas(question)]
    longest = max(formulas, key=lambda formula: _symbols(formula).total(), default="")
    asked = _symbols(longest)
    return asked.total() > 1 and asked <= _symbols(given) and agree(longest, given)


def _is_restated(question: str, reference: str, answer: str, agree: Agree) -> bool:
    wanted, given = _value(reference), _value(answer)
    if _symbols(given) == _symbols(wanted) and given.count("(") <= wanted.count("("):
        return False
    if all(map(_ONE_NUMBER.fullmatch, _items(wanted))) and any(
        _calculates_with(question, item) for item in _items(given) if item not in _items(wanted)
    ):
        return True
    if _ONE_NUMBER.fullmatch(given) and _DIVISION.search(given) and not _DIVISION.search(question):
        return False  # It has no fraction to copy, so its formulas need not be read.
    # A question that holds the reference's value in another form asks for a change of form.
    copied = [each for each in _formulas(question) if _resembles(given, _value(each), wanted)]
    copied.sort(key=lambda each: -(_symbols(each) & _symbols(given)).total())
    return any(agree(reference, formula) for formula in copied[:MOST_COMPARISONS])


def _calculates_with(question: str, answer: str) -> bool:
    """Whether the answer is a calculation on the question's numbers, where a number is wanted."""
    symbols = _symbols(answer)
    if symbols.total() < 2 and not any(map(_is_whole_fraction, symbols)):
        return False
    asked = _numbers(question.replace("{,}", ","))
    written = _numbers(answer)
    used = asked & {*written, *map(_exact, _GROUP.findall(answer))}
    if not used:
        return False
    if used == asked and _NAMED_OPERATION.search(question):
        return True
    # A count is often given as 2^{10} or 2^{10} - 1, which solves a question that is put in words.
    if _ONE_OPERATION.fullmatch(squeeze(answer)):
        return False
    mostly = written - _COMMON <= asked or 2 * len(used) >= len(asked)
    return len(used - _COMMON) > 1 or (mostly and _ARITHMETIC.fullmatch(answer) is not None)


def _resembles(answer: str, formula: str, reference: str) -> bool:
    """Whether the answer has not got from the question's formula to the reference's form."""
    given, asked, wanted = _symbols(answer), _symbols(formula), _symbols(reference)
    if wanted in (asked, given):
        # Only signs or brackets can tell them apart, as in -(x - 3) and 3 - x.
        copied = asked == given and squeeze(formula) in squeeze(answer)
        return copied and formula.count("(") > reference.count("(")
    if _is_unsolved(formula) and _is_unsolved(answer) and not _is_unsolved(reference):
        return True
    if "(" in reference and not _is_sum(reference) and _is_sum(formula) and _is_sum(answer):
        return True  # It is not factored.
    if _ONE_NUMBER.fullmatch(formula) and _is_unreduced(answer):
        return True
    removed = asked - wanted
    telling = [symbol for symbol in removed if symbol[0].isdigit()] or removed
    if all(given[symbol] > wanted[symbol] for symbol in telling):
        return True
    return given.total() > wanted.total() and given.total() >= asked.total()


def _formulas(question: str) -> list[str]:
    """The question's formulas, in math mode or not, and the sides of its equations."""
    text = _LAYOUT.sub(" ", question)
    pieces = [*map(tidy, MATH_SPAN.findall(text)), *_PROSE.split(unmarked(tidy(text)))]
    whole = [piece.strip(" ~,.;") for piece in pieces if len(piece) <= LONGEST_ANSWER]
    formulas = dict.fromkeys(part for piece in whole for part in (piece, *sides(piece)) if part)
    numbers = {number_spelling(number[0]) for number in WRITTEN_NUMBER.finditer(" ; ".join(whole))}
    if len(numbers) == 1 or _NAMED_NOTATION.search(question):
        return list(formulas)
    # Among several numbers, one may equal the answer by chance.
    return [f for f in formulas if not _ONE_NUMBER.fullmatch(_value(f)) or _is_unreduced(f)]


def _value(text: str) -> str:
    return unmarked(split_unit(split_name(without_set_builder(text))[1])[0])


def _items(value: str) -> list[str]:
    collection = read_collection(value)
    return [_value(item) for item in collection.items] if collection else [value]


def _symbols(text: str) -> Counter[str]:
    """The numbers, letters and functions of tidy LaTeX. Signs and brackets are left out."""
    return Counter(
        number_spelling(symbol[0]) if symbol["number"] else symbol[0].replace(r"\frac", "/")
        for symbol in _SYMBOL.finditer(text)
    )


def _numbers(text: str) -> set[Fraction | None]:
    found = _NUMBER.findall(text.lower())
    numbers = [each for each in found if each in NUMBER_WORDS or not each[0].isalpha()]
    return set(map(_exact, numbers)) - {None}


def _exact(text: str) -> Fraction | None:
    with suppress(TooLargeError, ValueError):
        return exact_value(text)
    return None


def _is_unreduced(text: str) -> bool:
    """Whether the text is one fraction that is not in lowest terms."""
    number = WRITTEN_NUMBER.search(text) if _ONE_NUMBER.fullmatch(text) else None
    fraction = _FRACTION.fullmatch(number_spelling(number[0])) if number else None
    return fraction is not None and str(_exact(fraction[0])) != fraction[0]


def _is_whole_fraction(symbol: str) -> bool:
    fraction = _FRACTION.fullmatch(symbol)
    return fraction is not None and int(fraction[1]) % int(fraction[2]) == 0


def _is_sum(text: str) -> bool:
    removed = 1
    while removed:
        text, removed = _BRACKETS.subn("x", text)
    return any(sign in text[1:] for sign in "+-")


def _is_unsolved(text: str) -> bool:
    return RELATION.search(text) is not None and read_solution(text) is None
