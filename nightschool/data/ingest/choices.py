"""Multiple-choice rows: adding the options to the question, and making the answer a letter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Self

from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, cell_text
from nightschool.data.formats.rows import BadRow

_LETTERED = re.compile(r"\(?([A-Za-z])\s?[).:]\s*(.+)", re.DOTALL)
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")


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
            case list(items):
                pass
            case dict(labelled):
                labels, items = list(labelled), list(labelled.values())
            case other:
                items = cell_text(other).split("\n")
        texts = [cell_text(item) for item in items]
        while texts and not texts[-1]:
            texts.pop()
        if not all(texts) or len(texts) == 1 or len(texts) > len(ascii_uppercase):
            raise BadRow(reasons.BAD_CHOICES)
        return cls(_without_letters(texts), tuple(map(cell_text, labels[: len(texts)])))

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


def _without_letters(texts: list[str]) -> tuple[str, ...]:
    """The options without their leading `A)`, `B)` and so on, if every one has its letter."""
    matches = [match for text in texts if (match := _LETTERED.fullmatch(text))]
    if "".join(match[1].upper() for match in matches) == ascii_uppercase[: len(texts)]:
        return tuple(match[2] for match in matches)
    return tuple(texts)
