r"""Writing and finding a final answer in each of its forms: `\boxed{}`, plain, or a pattern."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nightschool.config.answer_format import BOXED, PLAIN, SLOT
from nightschool.grading.extract.boxes import Box, find_boxes, offered_answer
from nightschool.types.problem import ANSWER_FORMATS, Problem

_HEDGE = r"(?i:or|maybe|perhaps|possibly)\b"
_LINE = re.compile(rf"\s*[^\n]*(?:\n\s*{_HEDGE}[^\n]*)*")
_LISTING = re.compile(rf"[\s.,;/*-]*(?:\d+[.)][\s*]*|and\s*|{_HEDGE}[\w\s,]{{0,20}})?")


class Found(NamedTuple):
    """What a reply gives in one form: an answer, or else the reason why there is none."""

    form: str
    answer: str | None
    reason: str = ""
    place: int = -1
    """Where the form was last used in the reply, or -1 if nothing marks it."""


def forms_of(problem: Problem) -> Sequence[str]:
    return problem.extra.get(ANSWER_FORMATS) or [BOXED]


def in_form(form: str, answer: str) -> str:
    """A reply that gives `answer` and nothing else."""
    if form == BOXED:
        # The space keeps a final backslash from escaping the brace.
        return "\\boxed{" + answer + (" }" if answer.endswith("\\") else "}")
    return answer if form == PLAIN else form.replace(SLOT, answer)


def opening(form: str) -> str:
    """The text of a pattern before its answer. It is empty for the other forms."""
    return form.partition(SLOT)[0].strip() if SLOT in form else ""


def find_answer(forms: Sequence[str], reply: str, *, multiline: bool = False) -> Found:
    """The reply's one answer. Of several forms the last used counts, so none is a second guess.

    Unless `multiline`, the answer in a pattern with no closing text ends with its line.
    """
    found = [_find(form, reply, multiline) for form in forms]
    return max(found, key=lambda each: (each.place, each.answer is not None))


def _find(form: str, reply: str, multiline: bool) -> Found:
    if form == PLAIN:
        if not multiline and find_boxes(reply):
            return Found(form, None, "a box, where the answer alone is asked for")
        return Found(form, reply.strip() or None, "no answer")
    if form == BOXED:
        return _boxed(reply)
    return _patterned(form, reply, multiline)


def _boxed(reply: str) -> Found:
    if not (boxes := find_boxes(reply)):
        return Found(BOXED, None, "no boxed answer")
    last = boxes[-1]
    if last.closed and last.contents:
        return Found(BOXED, offered_answer(reply, boxes), place=last.end)
    reason = "the last box is empty" if last.closed else "the last box is not closed"
    return Found(BOXED, None, reason, last.end)


def _patterned(form: str, reply: str, multiline: bool) -> Found:
    shown = form.replace(SLOT, "...").strip()
    if not (uses := list(_uses(form, reply, multiline))):
        return Found(form, None, f"no answer in the form `{shown}`")
    last = uses.pop()
    if not (last.closed and last.contents):
        state = "empty" if last.closed else "not closed"
        return Found(form, None, f"the last `{shown}` is {state}", last.start)
    # Answers with nothing but "or" between them are alternatives, and none replaces another.
    listed = [last]
    while uses and uses[-1].closed and _LISTING.fullmatch(reply, uses[-1].end, listed[-1].start):
        listed.append(uses.pop())
    offered = {use.contents.rstrip("."): use.contents for use in reversed(listed) if use.contents}
    return Found(form, " or ".join(offered.values()), place=last.start)


def _uses(form: str, reply: str, multiline: bool) -> Iterator[Box]:
    """Each place where the reply fills in the pattern."""
    before, after = opening(form), form.partition(SLOT)[2].strip()
    # A full stop cannot mark the end of an answer, since answers such as 3.5 hold one.
    stop, after = (after, "") if after == "." else ("", after)
    start, end = _spaced(before), _spaced(after) or "(?!)"
    for use in re.finditer(rf"{start}(?:\*\*(?=\s))?(.*?)(?:({end})|(?={start})|\Z)", reply, re.S):
        text, finish = use[1], use.end()
        if not (after or multiline) and (line := _LINE.match(text)):
            text, finish = line[0], use.start(1) + line.end()
        text = text.strip()
        if reply.endswith("**", 0, use.start()) and text.count("**") == 1:
            text = text.replace("**", "")
        yield Box(use.start(), finish, text.removesuffix(stop), closed=bool(use[2] or not after))


def _spaced(text: str) -> str:
    """A regular expression for the text, with any spacing, and not at the end of a longer word."""
    boundary = r"(?<![A-Za-z])" if re.match("[A-Za-z]", text) else ""
    return boundary + r"\s+".join(map(re.escape, text.split()))
