"""Splitting a unit from its value, and comparing units."""

import re

from nightschool.grading.extract.latex import CJK, UNIT_MARK, trim
from nightschool.grading.extract.numbers import NUMBER_WORDS, SCALE_WORDS

Unit = tuple[str, ...]
"""A unit's words in canonical spelling: `km/h` is ("km", "per", "h"). Empty for no unit."""

_SPELLINGS = (
    "mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre, "
    "in inch inches, ft foot feet, yd yard, mi mile, mg milligram, g gram, kg kilogram kilo, "
    "lb pound £, oz ounce, ton tonne, ml milliliter millilitre, l liter litre, gal gallon, "
    "ms millisecond, s sec second, min minute, h hr hour, day, week, month, yr year, "
    "$ dollar, € euro, ¥ yen, ₹ rupee, ¢ cent, % percent, ° deg degree, rad radian, "
    "c celsius, f fahrenheit, am, pm, per /, ^2 square squared sq, ^3 cubic cubed, th st nd rd, "
    "nm nanometer nanometre, μm micrometer micrometre, dm, n newton, kn, j joule, kj kilojoule, "
    "mj, cal calorie, kcal, ev, kev, mev, w watt, kw kilowatt, mw, kwh, v volt, kv, mv, ma, "
    "ohm, kohm, pa pascal, kpa, mpa, atm, hz hertz, khz, mhz, ghz, mol mole, mmol, k kelvin"
)
_MEASURES = {
    spelling: group.split()[0] for group in _SPELLINGS.split(", ") for spelling in group.split()
}
_CJK_MEASURES = (
    "mm 毫米, cm 厘米 センチ, dm 分米, m 米 メートル, km 千米 公里, g 克 グラム, kg 千克 公斤, "
    "ton 吨, ml 毫升, l 升, s 秒, min 分钟, h 小时 時間, day 天 日, yr 年, ¥ 元 円, ° 度, "
    "kw 千瓦, kj 千焦, kcal 千卡, square 平方, cubic 立方, per 每"
)
_ABBREVIATIONS = {"mph": "mi per h", "kph": "km per h", "unit": "", "units": ""} | {
    word: group.split()[0] for group in _CJK_MEASURES.split(", ") for word in group.split()[1:]
}
_CJK_WORD = "|".join([*(word for word in _ABBREVIATIONS if not word.isascii()), f"[{CJK}]"])

# After a number, these words change its value or withdraw it.
_NO_UNITS = re.compile(
    r"or|nor|not|no|never|maybe|wrong|incorrect|false|least|most|plus|minus|negative|factorial"
    r"|half|halves|(?:third|fourth|fif|six|seven|eigh|nin|ten|hundred|thousand)(?:th)?s?"
    r"|(?:m|b|tr)illions|(?:arc)?(?:sin|cos|tan|cot)h?|csc|log|ln|exp|sqrt|root|pi"
    r"|isn't|wasn't|but|unless|except|instead|mistake|mistaken|error|untrue|perhaps|possibly"
    r"|[不非没错錯误否多半負负〇零一二两三四五六七八九十上下余约]|[なか違]"
)
_NUMBERS = NUMBER_WORDS | SCALE_WORDS
_BARE_POWERS = (["squared"], ["cubed"], ["平方"], ["立方"], ["的", "平方"], ["的", "立方"])
_MONEY = [[sign] for sign in "$€¥₹¢"]
_ALSO_PRODUCTS = {"nm", "dm", "kn", "kj", "mj", "ev", "kw", "mw", "kv", "mv", "ma", "pa", "hz"}
"""Units that are read as such only after a space, since `2mv` is more often a product."""
_MOST_WORDS = 5
_LONGEST_UNIT = 80

_CURRENCY = re.compile(r"([-+]?)[ ~]*([$€£¥₹])[ ~]*")
_BASE = re.compile(r"(\d[\dA-F.]*|[A-F][\dA-F]+)_\{?~?(\d+)\}?")
_ORDINAL = re.compile(r"(?<=\d)\^\{~? ?(st|nd|rd|th)\}")
_SUM = re.compile(r".[-+]")
_LONE_LETTER = re.compile(r" ?[a-z]")
_VALUE_END = re.compile(r"[\d})\]]|\\pi")
_WORD = re.compile(
    rf"{_CJK_WORD}|[^\W\d_{CJK}]+(?:['-][^\W\d_]+)*|[%°$€£¥₹¢/]|\^\{{(?:[234]|-[1-4])\}}"
)
_WORDS = re.compile(rf"(?:[ ~]*+(?>{_WORD.pattern})\.?)+")
_IS_CJK = re.compile(f"[{CJK}]")
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^([ ~]*)[(\[]([^()]+)[)\]]$", r"\1\2"),  # 15 (cm)
        (r"/[ ~]*\(([^()]+)\)", r"/\1"),  # J/(mol K)
        (r"(k?)[ ~]*(?:\\Omega|Ω)", r"~\1ohm"),
        (r"\\mu ?~ ?", "~μ"),
        (r"(?<=[A-Za-z}])[ ~]*\*(?=[ ~]*(?:~|(?:[msghKNJVA]|kg|cm|mol)\b))", " "),  # N * m
    )
]
_RESPELLED = re.compile(r"[(\[\\*Ω]")


def split_unit(text: str, *, expected: bool = False) -> tuple[str, Unit]:
    """Split tidy LaTeX into value and unit. `14m` is a product, unless a unit is `expected`."""
    if text.isdecimal():
        return text, ()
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
    ends = (value.end() for value in [*_VALUE_END.finditer(text), *spelled])
    return sorted(end for end in ends if len(text) - end <= _LONGEST_UNIT)


def _read_unit(tail: str, expected: bool) -> list[str]:
    """The words of `tail` if they are a unit, and not variables or a hedge."""
    if _RESPELLED.search(tail):
        for pattern, replacement in _RESPELLINGS:
            tail = pattern.sub(replacement, tail)
    if not _WORDS.fullmatch(tail):
        return []
    words: list[str] = _WORD.findall(re.sub(r"\b([ap])\.m\b", r"\1m", tail.lower()))
    first = words[0]
    if (
        sum(word[0] != "^" for word in words) > _MOST_WORDS
        or first.startswith(("^", "/"))
        or words in _BARE_POWERS
    ):
        return []
    if any(word in _NUMBERS or _NO_UNITS.fullmatch(word) for word in words):
        return []
    if _IS_CJK.match(first):
        return words
    spaced = tail.startswith((" ", UNIT_MARK))
    if len(first) == 1 and first.isalpha():
        as_text = tail.lstrip().startswith(UNIT_MARK) and first not in "ie"
        return words if as_text or (first in "mgshl" and (spaced or expected)) else []
    known = _singular(first) in _MEASURES or first in _ABBREVIATIONS
    if first in _ALSO_PRODUCTS and not spaced:
        return []
    return words if known or (spaced and len(first) > 2) or UNIT_MARK in tail[:2] else []


def _spell(words: list[str]) -> Unit:
    expanded = " ".join(_ABBREVIATIONS.get(word, word) for word in words)
    singular = map(_singular, re.sub(r"[{}]", "", expanded).split())
    spelled = _with_per([_MEASURES.get(word, word) for word in singular])
    if spelled[:1] in (["^2"], ["^3"]):
        # "square cm" is cm^2, and "square units" names no unit.
        return (spelled[1], spelled[0], *spelled[2:]) if spelled[1:] else ()
    return tuple(spelled)


def _with_per(words: list[str]) -> list[str]:
    """Write negative powers as a quotient, so that m s^-2 is m/s^2."""
    spelled: list[str] = []
    for word in words:
        if word.startswith("^-") and spelled:
            spelled.insert(-1, "per")
        if word != "^-1":
            spelled.append(word.replace("^-", "^"))
    return spelled


def _singular(word: str) -> str:
    return word if word in _MEASURES else word.removesuffix("s")
