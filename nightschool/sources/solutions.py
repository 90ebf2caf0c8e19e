"""Finding the final answer in a worked solution."""

import re
from typing import NamedTuple

from nightschool.grading.extract import last_boxed

# No space may follow <<, which keeps the shifts in `a << 2 == b >> 1`.
_CALCULATION = re.compile(r"<<[^<>=\s][^<>=\n]{0,200}=[^<>\n]{0,100}>>")
_WRAPPING = re.compile(r"\$|\\[()\[\]]|\\boxed|\\fbox|[\s.{}]")


class Worked(NamedTuple):
    solution: str
    """Empty where the text was only an answer."""
    answer: str
    """Empty where the text marks none."""


def split_solution(text: str) -> Worked:
    """Take out GSM8K's `<<2+1=3>>` notes and its last line `#### 3`, or else find a box."""
    if "<<" in text:
        text = _CALCULATION.sub("", text)
    steps, marker, answer = text.rpartition("####")
    # More lines after it, or a box in it, make #### a Markdown heading.
    if marker and answer and "\n" not in answer.strip() and "\\boxed" not in answer:
        return Worked(steps.rstrip("#").rstrip(), answer.strip())
    boxed = (last_boxed(text) or "").strip()
    if boxed and _WRAPPING.sub("", text) == _WRAPPING.sub("", boxed):
        return Worked("", boxed)
    return Worked(text, boxed)
