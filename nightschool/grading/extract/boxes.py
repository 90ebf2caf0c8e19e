r"""Finding `\boxed{}` answers in a response."""

import re
from dataclasses import dataclass

_BOX_OPENING = r"\\(?:boxed|fbox)(?![A-Za-z])\s*"
_FIRST_BOX = re.compile(_BOX_OPENING + r"\{")
# Escapes are tokens so that \{ and \} are not counted. A doubled backslash before "boxed" is read
# as a model's typo, and not as a LaTeX line break.
_TOKEN = re.compile(rf"(?P<box>\\?{_BOX_OPENING}\{{)|\\.|[{{}}]", re.DOTALL)

_LONGEST_LINK = 60
_DECORATION = re.compile(r"\\(?:text|q?quad)|\\[^A-Za-z]|[${}*]")
_ALTERNATIVE = re.compile(r"[^.!?]*\b(?:or|maybe|perhaps|possibly)\b(?!,? rather)[^.!?:]*", re.I)
_ENUMERATION = re.compile(r"[ ,;/]*|[\s,]*and\s*", re.I)


@dataclass(frozen=True, slots=True)
class Box:
    start: int
    end: int
    contents: str
    closed: bool = True


def find_boxes(text: str) -> list[Box]:
    """The outermost complete boxes in order, then the last box if it never closes."""
    first = _FIRST_BOX.search(text)
    if first is None:
        return []
    spans: list[tuple[re.Match[str], re.Match[str]]] = []
    opened: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text, first.start()):
        if token["box"] or token[0] == "{":
            opened.append(token)
        elif token[0] == "}" and opened and (opening := opened.pop())["box"]:
            while spans and spans[-1][0].start() > opening.start():
                spans.pop()
            spans.append((opening, token))
    boxes = [Box(a.start(), b.end(), text[a.end() : b.start()].strip()) for a, b in spans]
    unclosed = next((token for token in reversed(opened) if token["box"]), None)
    if unclosed and (not boxes or unclosed.start() > boxes[-1].start):
        boxes.append(Box(unclosed.start(), len(text), text[unclosed.end() :].strip(), closed=False))
    return boxes


def last_boxed(text: str) -> str | None:
    r"""The contents of the last complete `\boxed{}`, or None when there is none."""
    return next((box.contents for box in reversed(find_boxes(text)) if box.closed), None)


def unboxed(text: str) -> str:
    """The text with each complete box replaced by its contents."""
    for box in reversed(find_boxes(text)):
        if box.closed:
            text = text[: box.start] + box.contents + text[box.end :]
    return text


def offered_answer(text: str, boxes: list[Box]) -> str:
    r"""The last box, joined to any listed with it: `\boxed{1} or \boxed{2}` gives "1 or 2"."""
    *earlier, last = boxes
    parts = [last.contents]
    seen = {last.contents, ""}
    for box in reversed(earlier):
        link = _link(text[box.end : last.start])
        if link is None:
            break
        if box.contents not in seen:
            seen.add(box.contents)
            parts += [link, box.contents]
        last = box
    return " ".join(reversed(parts))


def _link(gap: str) -> str | None:
    """The word that joins two boxes into one answer, or None when the second replaces the first."""
    if len(gap) > _LONGEST_LINK:
        return None
    words = _DECORATION.sub(" ", gap)
    if _ALTERNATIVE.fullmatch(words):
        return "or"
    return "and" if _ENUMERATION.fullmatch(words) else None
