"""Reading the user's own preference pairs, in any format that a source may have."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from nightschool.config.stages.data import DataSettings, Source
from nightschool.core.errors import InputError
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.names import IMAGE, MEDIA, MORE_IMAGES
from nightschool.data.formats.rows import BadRow, Reading, Unreadable
from nightschool.data.ingest.images import is_filled
from nightschool.data.ingest.messages import cell_messages
from nightschool.data.ingest.read import read_rows
from nightschool.data.sources.catalogue import catalogue
from nightschool.types.message import Message

T = TypeVar("T")

Cells = Mapping[str, object]
"""A row, by its columns' names in small letters."""

_QUESTION = ("prompt", "question", "instruction", "problem", "input")
_SHAPE = "Each row needs a prompt, a chosen response and a rejected one, as text or as messages."


class Preference(NamedTuple):
    question: str
    chosen: str
    rejected: str
    history: tuple[Message, ...] = ()
    """The messages that come before the question."""

    @property
    def messages(self) -> tuple[Message, ...]:
        return *self.history, Message("user", self.question)


def read_preferences(root: Path, path: str) -> list[Preference]:
    """Read all the pairs under `path`. Raises InputError at the first bad row."""
    return read_each(root, path, preference_of, "prefer.pairs", "is no pair", _SHAPE)


def read_each(
    root: Path, path: str, convert: Callable[[Cells], T], setting: str, fault: str, shape: str
) -> list[T]:
    """Convert every row under `path`. The last three are the words of the error at a bad one."""
    data = DataSettings(sources=[Source(path=path, unlabelled=True)])
    found = []
    for origin in catalogue(root, data.sources):
        reading = Reading(origin.address, origin.settings, data.limits, every_column=True)
        for row in read_rows(origin, reading) if origin.readable else ():
            try:
                if isinstance(row, Unreadable):
                    raise BadRow(row.reason)
                found.append(convert({k.strip().lower(): cell for k, cell in row.cells.items()}))
            except BadRow as bad:
                raise reading.refusal(f"{fault}: {bad.reason}. {shape}", row.line) from None
    if not found:
        raise InputError(f"{setting} names {path}, which has no rows. {shape}")
    return found


def preference_of(cells: Cells) -> Preference:
    (before, chosen), (other, rejected) = (reply_in(cells, name) for name in ("chosen", "rejected"))
    if before != other:
        raise BadRow("its responses answer different prompts")
    if chosen == rejected:
        raise BadRow("its responses are the same")
    *history, last = conversation_of(cells, before)
    return Preference(last.content, chosen, rejected, tuple(history))


def conversation_of(cells: Cells, before: list[Message]) -> tuple[Message, ...]:
    """The row's prompt. `before` has the messages that its response's column starts with."""
    if any(is_filled(cells.get(name)) for name in (*IMAGE, *MORE_IMAGES, *MEDIA)):
        raise BadRow("it has an image, audio or video, and only text is read here")
    asked = _said(next((cells[name] for name in _QUESTION if name in cells), None), "user")
    # A response may repeat the prompt, which then may be only one of the conversation's turns.
    messages = max(asked, before, key=len)
    if not (messages and messages[-1].content):
        raise BadRow("it has no `prompt`")
    if messages[-1].role != "user":
        raise BadRow("its prompt does not end with the user's turn")
    return tuple(messages)


def reply_in(cells: Cells, name: str) -> tuple[list[Message], str]:
    """The messages before the response in a column, and the response."""
    messages = _said(cells.get(name), "assistant")
    if not messages or messages[-1].role != "assistant" or not messages[-1].content:
        raise BadRow(f"it has no `{name}`")
    return messages[:-1], messages[-1].content


def _said(cell: object, speaker: Literal["user", "assistant"]) -> list[Message]:
    """The messages in a cell. Plain text is said by `speaker`."""
    return cell_messages(cell) or ([Message(speaker, text)] if (text := cell_text(cell)) else [])
