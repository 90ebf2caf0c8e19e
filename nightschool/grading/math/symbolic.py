"""Comparing expressions with math-verify. This can run for ever, so only the worker imports it."""

import logging
import re
from typing import Any

import math_verify
import sympy
from math_verify import LatexExtractionConfig, LatexNormalizationConfig

_DIGITS = 30
_TOLERANCE = 1e-13
_LETTER = re.compile(r"\\(?:begin|end|mathbb|operatorname)\{\w+\}|\\[A-Za-z]+|\dE-?\d|[A-Za-z]")
_SPARE_LETTERS = "qwjkuvzyhgfsrponmlcbatx"

# Units are already removed, and math-verify would mistake variables such as h and m for units.
_LATEX = LatexExtractionConfig(
    normalization_config=LatexNormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=False, boxed="none"
    )
)


def equivalent(reference: str, answer: str) -> bool:
    """Whether math-verify finds the expressions equal, and a numerical check does not refute it."""
    try:
        wanted, given = map(_parse, _with_cases_apart(reference, answer))
        if not wanted or not given or _values_differ(wanted[0], given[0]):
            return False
        return bool(
            math_verify.verify(
                wanted,
                given,
                float_rounding=12,
                numeric_precision=_DIGITS,
                allow_set_relation_comp=True,
                timeout_seconds=None,
                raise_on_error=True,
            )
        )
    except MemoryError:
        raise
    except Exception:  # sympy raises errors of every type on expressions that mean nothing.
        return False


def warm_up() -> None:
    """Do the lazy imports and build the parser now, outside any comparison's time limit."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    equivalent(r"\frac{\sqrt{8}}{2}(x^{2}-1)", r"\sqrt{2}(x-1)(x+1)")


def _with_cases_apart(*expressions: str) -> list[str]:
    """Rename each capital whose small letter also occurs, since math-verify reads R as r."""
    letters = {letter for each in expressions for letter in _LETTER.findall(each)}
    taken = {letter.lower() for letter in letters}
    capitals = sorted(each for each in letters if each != each.lower() and each.lower() in letters)
    spare = (f" {letter} " for letter in _SPARE_LETTERS if letter not in taken)
    renamed = dict(zip(capitals, spare, strict=False))
    return [_LETTER.sub(lambda m: renamed.get(m[0], m[0]), each) for each in expressions]


def _parse(latex: str) -> list[Any]:
    parsed: list[Any] = math_verify.parse(
        f"$${latex}$$",
        [_LATEX],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
        raise_on_error=True,
    )
    return [_with_imaginary_unit(expression) for expression in parsed]


def _with_imaginary_unit(expression: Any) -> Any:
    """Replace the symbol i, which math-verify reads as a variable, by the imaginary unit."""
    if not isinstance(expression, sympy.Expr):
        return expression
    return expression.xreplace({s: sympy.I for s in expression.free_symbols if str(s) == "i"})


def _values_differ(one: Any, other: Any) -> bool:
    """Whether two expressions differ when evaluated at one arbitrary point.

    math-verify rounds, so it treats all tiny values as equal. It is also slow to reject a wrong
    answer, which one evaluation can refute.
    """
    if not (isinstance(one, sympy.Expr) and isinstance(other, sympy.Expr)):
        return False
    symbols = sorted(one.free_symbols | other.free_symbols, key=str)
    point = {symbol: sympy.Rational(37 + 14 * i, 53) for i, symbol in enumerate(symbols)}
    try:
        a, b = (side.evalf(_DIGITS, subs=point, strict=True) for side in (one, other))
        return bool(abs(a - b) > _TOLERANCE * max(abs(a), abs(b)))
    except (ArithmeticError, TypeError, ValueError):
        return False
