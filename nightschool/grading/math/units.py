"""Splitting a unit from its value, and comparing units."""

import re

from nightschool.grading.extract.latex import UNIT_MARK, trim
from nightschool.grading.extract.numbers import NUMBER_WORDS, SCALE_WORDS

Unit = tuple[str, ...]
"""A unit's words in canonical spelling: `km/h` is ("km", "per", "h"). Empty for no unit."""

_SPELLINGS = (
    "mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre, "
    "in inch inches, ft foot feet, yd yard, mi mile, mg milligram, g gram, kg kilogram kilo, "
    "lb pound £, oz ounce, ton tonne, ml milliliter millilitre, l liter litre, gal gallon, "
    "ms millisecond, s sec second, min minute, h hr hour, day, week, month, yr year, "
    "$ dollar, € euro, ¥ yen, ₹ rupee, ¢ cent, % percent, ° deg degree, rad radian, "
    "c celsius, f fahrenheit, am, pm, per /, ^2 square squared sq, ^3 cubic cubed, th st nd rd"
)
_MEASURES = {
    spelling: group.split()[0] for group in _SPELLINGS.split(", ") for spelling in group.split()
}
_ABBREVIATIONS = {"mph": "mi per h", "kph": "km per h", "unit": "", "units": ""}

# After a number, these words change its value or withdraw it.
_NO_UNITS = re.compile(
    r"or|nor|not|no|never|maybe|wrong|incorrect|false|least|most|plus|minus|negative|factorial"
    r"|half|halves|(?:third|fourth|fif|six|seven|eigh|nin|ten|hundred|thousand)(?:th)?s?"
    r"|(?:m|b|tr)illions|(?:arc)?(?:sin|cos|tan|cot)h?|csc|log|ln|exp|sqrt|root|pi"
)
_NUMBERS = NUMBER_WORDS | SCALE_WORDS
_BARE_POWERS = (["squared"], ["cubed"])
_MONEY = [[sign] for sign in "$€¥₹¢"]
_MOST_WORDS = 5

_CURRENCY = re.compile(r"([-+]?)[ ~]*([$€£¥₹])[ ~]*")
_BASE = re.compile(r"(\d[\dA-F.]*|[A-F][\dA-F]+)_\{?~?(\d+)\}?")
_ORDINAL = re.compile(r"(?<=\d)\^\{~? ?(st|nd|rd|th)\}")
_SUM = re.compile(r".[-+]")
_LONE_LETTER = re.compile(r" ?[a-z]")
_VALUE_END = re.compile(r"[\d})\]]|\\pi")
_WORD = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*|[%°$€£¥₹¢/]|\^\{[23]\}")
_WORDS = re.compile(rf"(?:[ ~]*+(?>{_WORD.pattern})\.?)+")


def split_unit(text: str, *, expected: bool = False) -> tuple[str, Unit]:
    """Split tidy LaTeX into value and unit. `14m` is a product, unless a unit is `expected`."""
    if based := _BASE.fullmatch(text):
        return based[1], (f"base {based[2]}",)
    unit: Unit = ()
    if currency := _CURRENCY.match(text):
        text, unit = currency[1] + text[currency.end() :], (_MEASURES[currency[2]],)
    text = _ORDINAL.sub(r"\1", text)
    for start in _unit_starts(text):
        if _SUM.search(text, 0, start) and _LONE_LETTER.fullmatch(text, start):
            break  # The h in `3 + 2 h` is a variable, and not hours.
        if words := _read_unit(text[start:], expected):
            return trim(text[:start]), tuple(dict.fromkeys(unit + _spell(words)))
    return text, unit


def units_conflict(one: Unit, other: Unit) -> bool:
    """Whether two units disagree. A missing unit agrees with any.

    Known measures such as `km` must match. Where one unit has none, the two must share a word.
    """
    if not one or not other:
        return False
    fewer, more = sorted(([w for w in unit if w in _MEASURES] for unit in (one, other)), key=len)
    if not fewer:
        return set(one).isdisjoint(other)
    # A price is often given without its "per hour".
    return fewer != (more[:1] if fewer in _MONEY else more)


def _unit_starts(text: str) -> list[int]:
    """The offsets at which a value may end and a unit begin, from left to right."""
    spelled = [word for word in _WORD.finditer(text) if word[0].lower() in _NUMBERS]
    return sorted(value.end() for value in [*_VALUE_END.finditer(text), *spelled])


def _read_unit(tail: str, expected: bool) -> list[str]:
    """The words of `tail` if they are a unit, and not variables or a hedge."""
    if not _WORDS.fullmatch(tail):
        return []
    words: list[str] = _WORD.findall(re.sub(r"\b([ap])\.m\b", r"\1m", tail.lower()))
    first = words[0]
    if len(words) > _MOST_WORDS or first.startswith(("^", "/")) or words in _BARE_POWERS:
        return []
    if any(word in _NUMBERS or _NO_UNITS.fullmatch(word) for word in words):
        return []
    spaced = tail.startswith((" ", UNIT_MARK))
    if len(first) == 1 and first.isalpha():
        as_text = tail.lstrip().startswith(UNIT_MARK) and first not in "ie"
        return words if as_text or (first in "mgshl" and (spaced or expected)) else []
    known = _singular(first) in _MEASURES or first in _ABBREVIATIONS
    return words if known or (spaced and len(first) > 2) or UNIT_MARK in tail[:2] else []


def _spell(words: list[str]) -> Unit:
    expanded = " ".join(_ABBREVIATIONS.get(word, word) for word in words)
    singular = map(_singular, re.sub(r"[{}]", "", expanded).split())
    spelled = [_MEASURES.get(word, word) for word in singular]
    if spelled[:1] in (["^2"], ["^3"]):
        # "square cm" is cm^2, and "square units" names no unit.
        return (spelled[1], spelled[0], *spelled[2:]) if spelled[1:] else ()
    return tuple(spelled)


def _singular(word: str) -> str:
    return word if word in _MEASURES else word.removesuffix("s")
