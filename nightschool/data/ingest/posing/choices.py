"""Multiple-choice rows: adding the options to the question, and making the answer a letter."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase
from typing import NamedTuple, Self

from nightschool.core.hashing import digest
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, cell_text
from nightschool.data.formats.rows import BadRow
from nightschool.types.problem import normalise

_LETTERED = re.compile(r"\(?([A-Za-z])\s?[).:]\s*(.+)", re.DOTALL)
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_MARK = re.compile(r"(?<![^\s,;])\(?([A-Za-z])(?: ?\)|[.:](?=\s))")


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()
    """The data's own label for each option, if it has any."""

    @classmethod
    def of(cls, cells: Sequence[object]) -> Self:
        """Read the options from one cell each, or from one cell with a list or an object."""
        labels: Sequence[object] = ()
        match cell_structure(cells[0]) if len(cells) == 1 else list(cells):
            case {"text": list(items), "label": list(given)}:
                labels = given
            case [dict(), *_] as objects:
                fields = [each if isinstance(each, dict) else {"text": each} for each in objects]
                labels = [_field(each, ("label", "key", "id")) for each in fields]
                items = [_field(each, ("text", "value", "content")) for each in fields]
            case list(items):
                pass
            case dict(labelled):
                labels, items = list(labelled), list(labelled.values())
            case other:
                items = listed_options(text := cell_text(other), from_start=True) or text.split(
                    "\n"
                )
        texts = [cell_text(item) for item in items]
        while texts and not texts[-1]:
            texts.pop()
        if not all(texts) or len(texts) == 1 or len(texts) > len(ascii_uppercase):
            raise BadRow(reasons.BAD_CHOICES)
        return cls(_without_letters(texts), tuple(map(cell_text, labels[: len(texts)])))

    @classmethod
    def shuffled(cls, question: str, right: str, wrong: Sequence[object]) -> Self:
        """The options in an order that a hash decides, so that no letter is always right."""
        listed = cell_structure(wrong[0]) if len(wrong) == 1 else wrong
        others = map(cell_text, listed if isinstance(listed, list) else wrong)
        texts = {right, *filter(None, others)}
        if len(texts) > len(ascii_uppercase):
            raise BadRow(reasons.BAD_CHOICES)
        in_order = sorted(texts, key=lambda text: digest(normalise(question), normalise(text)))
        return cls(tuple(in_order) if right and len(texts) > 1 else ())

    def respelled(self, answer: str) -> str:
        """The answer with a whole number in plain digits, since pandas writes 2 as 2.0."""
        with suppress(ValueError):
            if answer not in (*self.texts, *self.labels) and float(answer).is_integer():
                return f"{float(answer):.0f}" if 0 <= float(answer) < 100 else answer
        return answer

    def may_number(self, answer: str) -> bool:
        """Whether an answer could be an option's position, from 0 or from 1."""
        return answer in map(str, range(len(self.texts) + 1))

    def shown_in(self, question: str) -> str:
        """The question with the options under it, unless it already lists them."""
        lettered = list(zip(ascii_uppercase, self.texts, strict=False))
        packed = "".join(question.split())
        if all(
            any(f"{letter}{mark}{''.join(text.split())}" in packed for mark in ").:")
            for letter, text in lettered
        ):
            return question
        return question + "\n\n" + "\n".join(f"{letter}. {text}" for letter, text in lettered)

    def letter(self, answer: str, first_choice: int | None) -> str:
        """The letter of the option that `answer` gives by number, label, letter or text."""
        letters = ascii_uppercase[: len(self.texts)]
        if first_choice is not None and answer.isdecimal():
            names = [str(first_choice + place) for place in range(len(letters))]
        elif answer in self.labels:
            names = list(self.labels)
        elif answer in letters and len(answer) == 1:
            return answer
        elif answer in self.texts:
            names = list(self.texts)
        elif letter := _LETTER.fullmatch(answer):
            answer, names = letter[1].upper(), list(letters)
        elif both := _LETTERED.fullmatch(answer):
            answer = f"{both[1].upper()} {both[2]}"
            names = [f"{mark} {text}" for mark, text in zip(letters, self.texts, strict=True)]
        else:
            answer, names = answer.casefold(), [text.casefold() for text in self.texts]
        if names.count(answer) != 1:
            raise BadRow(reasons.NO_SUCH_CHOICE, f"{answer}, among {', '.join(self.texts)}")
        return letters[names.index(answer)]


def named_letter(answer: str) -> str:
    """The letter that an answer such as `B` or `(b)` is, in upper case, or else ""."""
    return letter[1].upper() if (letter := _LETTER.fullmatch(answer)) else ""


def listed_options(text: str, *, from_start: bool = False) -> list[str]:
    """The options that a text lists after A, B, C and so on, within a line or on several."""
    marks: list[re.Match[str]] = []
    for mark in _MARK.finditer(text):
        if mark[1].upper() == ascii_uppercase[len(marks) : len(marks) + 1]:
            marks.append(mark)
    if len(marks) < 2 or (from_start and marks[0].start()):
        return []
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    return [text[mark.end() : end].strip(" \n,;") for mark, end in zip(marks, ends, strict=True)]


class Numbering(NamedTuple):
    """What a file's answers show about how they name an option."""

    is_by_position: bool = False
    first: int | None = None
    """The number of the first option, if an answer is 0 or else is the last option's from 1."""

    @classmethod
    def of(cls, rows: Iterable[tuple[str, Options]]) -> "Numbering":
        count = positions = texts = 0
        firsts = set()
        for answer, options in rows:
            count += 1
            positions += options.may_number(answer)
            texts += answer in options.texts
            firsts |= {"0": {0}, str(len(options.texts)): {1}}.get(answer, set())
        if positions <= texts or 2 * positions <= count:
            return cls()
        return cls(True, firsts.pop() if len(firsts) == 1 else None)


def _field(fields: dict[str, object], names: Sequence[str]) -> object:
    return next((fields[name] for name in names if name in fields), None)


def _without_letters(texts: list[str]) -> tuple[str, ...]:
    """The options without their leading `A)`, `B)` and so on, if every one has its letter."""
    matches = [match for text in texts if (match := _LETTERED.fullmatch(text))]
    if "".join(match[1].upper() for match in matches) == ascii_uppercase[: len(texts)]:
        return tuple(match[2] for match in matches)
    return tuple(texts)
