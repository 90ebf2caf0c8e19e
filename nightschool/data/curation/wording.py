"""The features by which deduplication compares problems: words, arithmetic and answers."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from nightschool.types.problem import normalise

# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
_LETTER = r"[^\W\d_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
_TOKEN = re.compile(rf"{_LETTER}+(?:-{_LETTER}{{2,}})*|\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?|\S")
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3}){1,9}|\d{0,30})(?:\.\d{0,30})?(?:/\d{1,30})?")

_NUMBER_WORDS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
    hundred thousand million billion dozen half quarter twice thrice double triple
"""
_OPERATOR_BLOCK = range(0x2200, 0x2300)
_ARITHMETIC = {
    **{word: word for word in _NUMBER_WORDS.split()},
    **{word: str(value) for value, word in enumerate(_NUMBER_WORDS.split()[:21])},
    **{sign: sign for sign in (*"+-*/^=<>%()[]|&", *map(chr, _OPERATOR_BLOCK))},
    "plus": "+",
    **dict.fromkeys(("minus", "\N{MINUS SIGN}", "\N{EN DASH}"), "-"),
    **dict.fromkeys(("times", "multiplied", "cdot", "\N{MULTIPLICATION SIGN}", "·"), "*"),
    **dict.fromkeys(("divided", "div", "\N{DIVISION SIGN}"), "/"),
}
"""Number words and operators, which a copy must repeat, mapped to a canonical spelling."""

_PRONOUNS = dict.fromkeys(("he", "him", "his", "she", "her", "hers"), "they")
"""Pronouns are treated as one word, since a copy with another name often changes them too."""


def tokens(question: str) -> tuple[str, ...]:
    """Split a question into words, numerals and signs, ignoring letter case and spacing."""
    return tuple(_TOKEN.findall(normalise(question)))


def arithmetic(question: Sequence[str]) -> tuple[str, ...]:
    """The numbers and operators among a question's tokens, in order."""
    return tuple(
        _ARITHMETIC.get(token) or token.replace(",", "")
        for token in question
        if token in _ARITHMETIC or token[0].isdigit()
    )


def shingles(question: Sequence[str]) -> frozenset[str]:
    """The word bigrams of a question, after keeping only the first occurrence of each word.

    With plain n-grams a changed name would lower the similarity at every mention, and a bag of
    words ignores order. Here a name changes two bigrams, however often it occurs. A question
    without words matches only itself.
    """
    words = dict.fromkeys(_PRONOUNS.get(token, token) for token in question if token[0].isalpha())
    return frozenset(map(" ".join, pairwise(("", *words))) if words else [" ".join(question)])


def answer_key(answer: str) -> str:
    """A key that is equal for one number however written, and for one text however spaced."""
    text = "".join(normalise(answer).split()).replace("\\$", "").strip("$")
    try:
        return str(Fraction(text.replace(",", ""))) if _NUMBER.fullmatch(text) else text
    except (ValueError, ZeroDivisionError):
        return text
