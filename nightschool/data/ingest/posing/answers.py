"""Cleaning up answers that spreadsheets have changed, and finding answers in worked solutions."""

import re
from decimal import Decimal
from typing import NamedTuple

from nightschool.data.formats import reasons
from nightschool.data.formats.rows import BadRow
from nightschool.grading.extract.boxes import find_boxes, last_boxed, offered_answer

_MOST_WORDS = 12
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0")
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_CONTINENTAL = re.compile(
    r"(?P<before>[-+\u2212]?[$€£]? ?)"
    r"(?P<whole>[1-9][0-9]{0,2}(?:[. \u00a0\u202f][0-9]{3})+|[0-9]+)(?:,(?P<fraction>[0-9]+))?"
    r"(?P<after>[eE][-+]?[0-9]+|\s?[%€$£]|\s[^\W\d]+)?"
)
_ACCOUNTANTS_MINUS = re.compile(r"\([0-9]+(?:\.[0-9]+)?\)|[0-9][0-9,.]*-")
_EITHER_WAY = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SHORTENED = re.compile(r"-?[0-9]\.[0-9]+E\+[0-9]{2}")
_MONTH = (
    "(?:jan|feb|mar|mär|mrz|apr|may|mai|jun|jul|aug|sep|sept|oct|okt|nov|dec|dez|janv|févr|mars"
    "|avr|juin|juil|août|déc|ene|abr|ago|dic)"
)
_DATE = re.compile(
    rf"""(?: \d\d? (?:-|/|\.\ ?) {_MONTH} \.? (?:[-/ ]\d{{2,4}})?
           | {_MONTH} [-/] \d\d?
           | (?:19|20)\d\d (?P<a>[-/]) \d\d (?P=a) \d\d
           | \d\d? (?P<b>[/.-]) \d\d? (?P=b) (?:19|20)\d\d
         ) (?:[ T] \d\d?:\d\d [\d:.]* (?:Z|\ [AP]M)?)?""",
    re.IGNORECASE | re.VERBOSE,
)
_PLACEHOLDER = re.compile(
    r"proof|not[ _]?found|no[ _]answer|see (?:the )?solution|tbd|todo|\?+", re.IGNORECASE
)
_BRACKETED_UNIT = re.compile(
    r"(?<=\d) \((?!hundred|thousand|[mb]illion)(?:[^\W\d]|[ /.'$%°-])+\)(?=$|[;,] )"
)
_WORD = re.compile(r"(?<![\\\w])[^\W\d]{3}")
_CELL_ERROR = re.compile(r"#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|ERROR!|#{2,})")


def refuse_cell_error(text: str) -> None:
    if text.startswith("#") and _CELL_ERROR.fullmatch(text):
        raise BadRow(reasons.CELL_ERROR, text)


def math_answer(text: str, decimal: str | None) -> str:
    """A math answer without a final `.0` or a unit in brackets, and with a decimal point.

    Raises BadRow for a placeholder, prose, a date, or an ambiguous sign or comma.
    """
    if text.isdecimal():
        return text
    if _PLACEHOLDER.fullmatch(text):
        raise BadRow(reasons.PLACEHOLDER, text)
    text = _BRACKETED_UNIT.sub("", text)
    if is_prose(text):
        raise BadRow(reasons.PROSE, text)
    if _DATE.fullmatch(text):
        raise BadRow(reasons.DATE, text)
    if _ACCOUNTANTS_MINUS.fullmatch(text):
        raise BadRow(reasons.SIGN, text)
    if number := _CONTINENTAL.fullmatch(text):
        if decimal == "comma":
            whole = re.sub(r"\D", "", number["whole"])
            fraction = f".{number['fraction']}" if number["fraction"] else ""
            text = f"{number['before']}{whole}{fraction}{number['after'] or ''}"
        elif decimal is None and _is_only_continental(number):
            raise BadRow(reasons.DECIMAL_COMMA, text)
    whole_float = _WHOLE_FLOAT.fullmatch(text)
    return whole_float[1] if whole_float else text


def is_prose(text: str) -> bool:
    return sum(word.isalpha() for word in text.split()) > _MOST_WORDS


def is_formula(text: str) -> bool:
    """Whether a text has a digit, and no word other than LaTeX's commands."""
    return any(map(str.isdigit, text)) and not _WORD.search(text)


def reads_two_ways(text: str) -> bool:
    """Whether a number is like 1,234 or 1.234, whose mark may be for thousands or decimals."""
    return bool(_EITHER_WAY.fullmatch(text))


def looks_shortened(text: str) -> bool:
    """Whether a number is like 1.23457E+11, as Excel saves a long one in a CSV file."""
    return bool(_SHORTENED.fullmatch(text))


def are_different_numbers(one: str, other: str) -> bool:
    """Whether both texts are plain numbers, and unequal. Other comparisons are left to graders."""
    texts = (one, other)
    if one == other or not all(_PLAIN.fullmatch(t) or _GROUPED.fullmatch(t) for t in texts):
        return False
    return Decimal(one.replace(",", "")) != Decimal(other.replace(",", ""))


def _is_only_continental(number: re.Match[str]) -> bool:
    """Whether a number makes sense only with a decimal comma, like 3,5 or 1.234.567."""
    whole, fraction = number["whole"], number["fraction"]
    return not _GROUPED.fullmatch(f"{whole},{fraction}") if fraction else whole.count(".") > 1


# GSM8K's notes such as <<2+1=3>>. No space may follow <<, so `a << 2 == b >> 1` is not one.
_CALCULATION = re.compile(r"<<[^<>=\s][^<>=\n]{0,200}=[^<>\n]{0,100}>>")
_NUMBER = re.compile(r"-?[0-9][0-9,]*(?:[./][0-9]+)?\s*")
_WRAPPING = re.compile(r"\$|\\[()\[\]]|\\boxed|\\fbox|[\s.{}]")


class Worked(NamedTuple):
    """A worked solution, split into its steps and its final answer."""

    solution: str
    """The steps, or "" if the text was only an answer."""
    answer: str
    """The final answer, or "" if the text marks none."""
    is_boxed: bool = False


def split_solution(text: str) -> Worked:
    """Split off the answer in a line `#### 3` or in the last box, and drop GSM8K's notes."""
    if "<<" in text:
        text = _CALCULATION.sub("", text)
    steps, marker, ending = text.rpartition("####")
    answer, _, afterword = ending.strip().partition("\n")
    is_heading = "\\boxed" in ending or (afterword and not _NUMBER.fullmatch(answer))
    if marker and answer and not is_heading:
        solution = f"{steps.rstrip('#').rstrip()}\n{afterword}"
        return Worked(solution.strip(), answer.strip())
    boxed = (last_boxed(text) or "").strip()
    if boxed and _WRAPPING.sub("", text) == _WRAPPING.sub("", boxed):
        return Worked("", boxed, is_boxed=True)
    return Worked(text, boxed, is_boxed=True)


def final_boxes(text: str) -> list[str]:
    r"""The contents of the boxes that end a solution as one list: `\boxed{4} and \boxed{7}`."""
    boxes = [box for box in find_boxes(text) if box.closed and box.contents]
    first = len(boxes) - 1
    while first > 0 and offered_answer(text, boxes[first:]) != offered_answer(text, boxes):
        first -= 1
    return [box.contents for box in boxes[first:]]
