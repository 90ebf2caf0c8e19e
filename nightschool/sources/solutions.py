"""Finding the final answer in a worked solution."""

import re
from typing import NamedTuple

from nightschool.grading.extract import last_boxed

# No space may follow <<, which keeps the shifts in `a << 2 == b >> 1`.
_CALCULATION = re.compile(r"<<[^<>=\s][^<>=\n]{0,200}=[^<>\n]{0,100}>>")
_NUMBER = re.compile(r"-?[0-9][0-9,]*(?:[./][0-9]+)?\s*")
_WRAPPING = re.compile(r"\$|\\[()\[\]]|\\boxed|\\fbox|[\s.{}]")


class Worked(NamedTuple):
    solution: str
    """Empty where the text was only an answer."""
    answer: str
    """Empty where the text marks none."""
    is_boxed: bool = False


def split_solution(text: str) -> Worked:
    """Take out GSM8K's `<<2+1=3>>` notes and its line `#### 3`, or else find a box."""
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
