"""The exact value of a number, a fraction or a small calculation."""

import math
import re
from fractions import Fraction

LARGEST_BITS = 20_000

NUMERAL = (
    r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|[1-9]\d{0,2}(?: \d{3})+)(?!\d)|\d+)"
    r"(?:\.\d+)?|\.\d+"
)
"""Digits with any grouping (1,234,567 or 12,34,567 or 1 234 567) and a decimal point."""

_SMALL_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = {word: value for value, word in enumerate(_SMALL_WORDS.split())}
_TENS = {word: 10 * value for value, word in enumerate(_TENS_WORDS.split(), start=2)}
NUMBER_WORDS = (
    _SMALL
    | _TENS
    | {f"{t}-{s}": _TENS[t] + _SMALL[s] for t in _TENS for s in _SMALL if 0 < _SMALL[s] < 10}
)
SCALE_WORDS = {
    "hundred": 10**2,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
} | {
    word: 10**power
    for power, words in {
        2: "百",
        3: "千 tausend mille тысяч тысячи",
        4: "万 萬 만",
        5: "十万 十萬 lakh lakhs",
        6: "百万 百萬 millionen millones milhões milioni млн миллион миллиона миллионов",
        7: "千万 千萬 crore crores",
        8: "亿 億 억",
        9: "十亿 十億 bn milliard milliards milliarden млрд",
        10: "百亿 百億",
        11: "千亿 千億",
    }.items()
    for word in words.split()
}

WRITTEN_NUMBER = re.compile(
    r"(?:[1-9]\d* ?)?\\frac\{-?\d+\}\{-?\d+\}|(?:[1-9]\d* )?\d+ ?/ ?\d+(?![\d^]|\.\d)"
    r"|\d*\.\d*\\(?:overline|bar)\{\d+\}|[1-9](?:\.\d+)? ?\* ?10\^\{-?\d+\}"
    rf"|(?:{NUMERAL})(?:[eE][-+]?\d+)?(?:[ ~]+(?:{'|'.join(SCALE_WORDS)})\b)*"
)
"""One number of tidy LaTeX, in any notation: 0.75, 3/4, 1 1/2 or 7.5 * 10^{-1}. It has no sign."""

_TOKEN = re.compile(
    r"(?P<whole>\d+)(?: ?\\frac\{(?P<top>\d+)\}\{(?P<bottom>\d+)\}| (?P<slashed>[1-9]\d?/\d+))"
    r"|(?P<fixed>\d*\.\d*)\\(?:overline|bar)\{(?P<repeating>\d+)\}"
    rf"|(?P<numeral>{NUMERAL})(?:[eE](?P<exponent>[-+]?\d+))?"
    r"|(?P<word>[^\W\d_]+(?:-[a-z]+)?)|\\[a-z]+|[^\s~]"
)
_FRACTION = re.compile(r"\\frac\{-?(\d+)\}\{-?(\d+)\}")
_IDLE = re.compile(r",|(?<=\d) (?=\d{3}(?![\d/]))| (?!\d)|(?<!\d) ")
_FLOAT = re.compile(r"-?(\d*)\.(\d{5,})(?:[eE][-+]?\d+)?")


class TooLargeError(ArithmeticError):
    """The value has more than `LARGEST_BITS` bits."""


def exact_value(text: str) -> Fraction | None:
    """The value of tidy LaTeX made of numbers and `+ - * / ^ !`, or None for anything else."""
    if text.isdecimal():
        return Fraction(int(text))
    try:
        if (fraction := _FRACTION.fullmatch(text)) and "-" not in text:
            return Fraction(int(fraction[1]), int(fraction[2]))
        return _Calculation(text).value()
    except (ValueError, ZeroDivisionError, RecursionError):
        return None


def number_spelling(number: str) -> str:
    r"""One spelling of a `WRITTEN_NUMBER` in its notation: `\frac{3}{4}` is `3/4`, but not 0.75."""
    text = _IDLE.sub("", _FRACTION.sub(r" \1/\2", number))
    whole, point, decimals = text.partition(".")
    if point and decimals.isdigit():
        return f"{whole.lstrip('0') or 0}.{decimals.rstrip('0')}".removesuffix(".")
    return f"0{text}" if point and not whole else text


def is_float(text: str) -> bool:
    """Whether a numeral has all the digits of a double, so that its last ones are noise."""
    match = _FLOAT.fullmatch(text)
    return match is not None and len((match[1] + match[2]).strip("0")) >= 15


class _Calculation:
    """A recursive-descent evaluator. Raises ValueError at a token that is not arithmetic."""

    def __init__(self, text: str) -> None:
        self._ahead = [_read(token) for token in _TOKEN.finditer(text)][::-1]

    def value(self) -> Fraction:
        value = self._sum()
        if self._ahead:
            raise ValueError
        return value

    def _take(self, *wanted: str) -> str | None:
        for symbol in wanted:
            if self._ahead and self._ahead[-1] == symbol:
                self._ahead.pop()
                return symbol
        return None

    def _sum(self) -> Fraction:
        value = self._product()
        while sign := self._take("+", "-"):
            value = _bounded(value + self._product() if sign == "+" else value - self._product())
        return value

    def _product(self) -> Fraction:
        value = self._signed()
        while operator := self._take("*", "/"):
            value = _bounded(value * self._signed() if operator == "*" else value / self._signed())
        return value

    def _signed(self) -> Fraction:
        sign = self._take("+", "-")
        value = self._atom()
        if self._take("!"):
            value = _factorial(value)
        if self._take("^"):
            value = _power(value, self._signed())
        while scale := self._take(*SCALE_WORDS):
            value *= SCALE_WORDS[scale]
        return -value if sign == "-" else value

    def _atom(self) -> Fraction:
        if self._take(r"\frac"):
            return _bounded(self._atom() / self._atom())
        if opening := self._take("(", "{"):
            value = self._sum()
            if self._take(")" if opening == "(" else "}"):
                return value
        elif self._ahead and isinstance(number := self._ahead.pop(), Fraction):
            return number
        raise ValueError


def _read(token: re.Match[str]) -> Fraction | str:
    if numeral := token["numeral"]:
        value = Fraction(numeral.replace(",", "").replace(" ", ""))
        exponent = token["exponent"]
        return value * _power(Fraction(10), Fraction(exponent)) if exponent else value
    if whole := token["whole"]:
        return int(whole) + Fraction(token["slashed"] or f"{token['top']}/{token['bottom']}")
    if cycle := token["repeating"]:
        shift = 10 ** len(token["fixed"].partition(".")[2])
        return Fraction(token["fixed"] + "0") + Fraction(int(cycle), int("9" * len(cycle)) * shift)
    word = token[0].lower()
    return Fraction(NUMBER_WORDS[word]) if word in NUMBER_WORDS else word


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1:
        raise ValueError
    if abs(exponent) * (_bits(base) - 1) > LARGEST_BITS:
        raise TooLargeError
    return _bounded(base**exponent.numerator)


def _factorial(value: Fraction) -> Fraction:
    if value.denominator != 1:
        raise ValueError
    if value > LARGEST_BITS:
        raise TooLargeError
    return _bounded(Fraction(math.factorial(value.numerator)))


def _bounded(value: Fraction) -> Fraction:
    if _bits(value) > LARGEST_BITS:
        raise TooLargeError
    return value


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())
