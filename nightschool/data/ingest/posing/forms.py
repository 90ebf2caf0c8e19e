"""The forms in which a problem's answer may be given: its source's, and any that it asks for."""

import re

from nightschool.config.answer_format import BOXED, PLAIN, SLOT
from nightschool.grading.graders import Graders
from nightschool.types.problem import ANSWER_FORMATS, Problem

_DEMANDS = (
    # Finish with a line of the form Answer: $Answer
    re.compile(
        r"""\b(?:form|format)\b[^\n]{0,20}?(?P<before>(?:final )?answer:)\ ?["'`*]*[$<\[{(]""",
        re.IGNORECASE,
    ),
    # Output the final answer after "####".
    re.compile(r"""\banswer\ (?:after|following)\ ["'`]?(?P<before>\#{4})""", re.IGNORECASE),
    # Put the answer in <answer> </answer> tags.
    re.compile(r"(?P<before><answer>)[^<>]{0,60}(?P<after></answer>)"),
)


def answer_forms(own: str | None, asked: str = "") -> list[str]:
    """The forms that `asked` demands, and then the source's `own`. None if that is just boxed."""
    forms = [own or BOXED]
    if "\\boxed{}" in asked:
        forms.insert(0, BOXED)
    elif "answer" in asked.lower():
        for demand in filter(None, (pattern.search(asked) for pattern in _DEMANDS)):
            before, after = demand["before"], demand.groupdict().get("after")
            forms.insert(0, f"{before}{SLOT}{after}" if after else f"{before} {SLOT}")
    return [] if set(forms) == {BOXED} else list(dict.fromkeys(forms))


def answer_in_form(solution: str, forms: list[str], graders: Graders) -> str:
    """The answer that a solution gives in one of these patterns, or else ""."""
    patterns = [form for form in forms if form not in (BOXED, PLAIN)]
    if not patterns or not solution:
        return ""
    unlabelled = Problem("", "", grader="exact", extra={ANSWER_FORMATS: patterns})
    return graders.grade(unlabelled, solution).extracted or ""
