"""Which rows of a table are wanted: the options of `show`, and of `Workspace.answers`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from nightschool.core.errors import InputError
from nightschool.core.text import excerpt

Outcome = Literal["right", "wrong", "cut-off", "undecided", "too-long"]
"""The last three are kinds of wrong answer."""

COLUMNS = {
    "split": ("split",),
    "verdict": ("grader_failed",),  # Difficulty has a `correct` too, which is a count.
    "reason": ("reason",),
    "tag": ("tags",),
    "source": ("source",),
    "text": ("question", "answer", "solution", "response", "chosen", "rejected", "excerpt"),
}
"""For each option, the columns of which a table needs one."""


@dataclass(frozen=True)
class RowFilter:
    split: str | None = None
    verdict: str | None = None
    reason: str | None = None
    tag: str | None = None
    source: str | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        for option, value in self.given.items():
            if not isinstance(value, str):
                raise InputError(f"{option} is {excerpt(repr(value))}, and should be one text.")
        if self.verdict not in (None, *get_args(Outcome)):
            raise InputError(
                f"There is no verdict {excerpt(str(self.verdict))}. "
                f"Choose from {', '.join(get_args(Outcome))}."
            )

    @property
    def given(self) -> dict[str, str]:
        return {option: value for option, value in vars(self).items() if value is not None}

    def keeps(self, row: Mapping[str, Any]) -> bool:
        """Whether the row has the tag, the source and the text. The other options need more."""
        texts = (row.get(column) for column in COLUMNS["text"])
        return (
            (self.tag is None or self.tag in (row["tags"] or ()))
            and (self.source is None or self.source == row["source"])
            and (self.text is None or any(contains(text, self.text) for text in texts))
        )


def contains(text: str | None, part: str) -> bool:
    return part.casefold() in (text or "").casefold()
