"""Reading the user's own preference pairs, in any format that a source may have."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from nightschool.config.stages.data import DataSettings, Source
from nightschool.core.errors import InputError
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.rows import BadRow, Reading, Row, Unreadable
from nightschool.data.ingest.messages import cell_messages
from nightschool.data.ingest.read import read_rows
from nightschool.data.sources.catalogue import catalogue
from nightschool.types.message import Message

_QUESTION = ("prompt", "question", "instruction", "problem", "input")
_SHAPE = "Each row needs a prompt, a chosen response and a rejected one, as text or as messages."


class Preference(NamedTuple):
    question: str
    chosen: str
    rejected: str
    history: tuple[Message, ...] = ()
    """The messages that come before the question."""


def read_preferences(root: Path, path: str) -> list[Preference]:
    """Read all the pairs under `path`. Raises InputError at the first bad row."""
    data = DataSettings(sources=[Source(path=path, unlabelled=True)])
    found = []
    for origin in catalogue(root, data.sources):
        reading = Reading(origin.address, origin.settings, data.limits)
        for row in read_rows(origin, reading) if origin.readable else ():
            try:
                if isinstance(row, Unreadable):
                    raise BadRow(row.reason)
                found.append(_preference(row))
            except BadRow as bad:
                raise reading.refusal(f"is no pair: {bad.reason}. {_SHAPE}", row.line) from None
    if not found:
        raise InputError(f"prefer.pairs names {path}, which has no rows. {_SHAPE}")
    return found


def _preference(row: Row) -> Preference:
    cells = {name.strip().lower(): cell for name, cell in row.cells.items()}
    asked = _said(next((cells[name] for name in _QUESTION if name in cells), None), "user")
    (before, chosen), (other, rejected) = (_reply(cells, name) for name in ("chosen", "rejected"))
    if before != other:
        raise BadRow("its responses answer different prompts")
    if chosen == rejected:
        raise BadRow("its responses are the same")
    # A response may repeat the prompt, which then may be only one of the conversation's turns.
    *history, last = max(asked, before, key=len) or [Message("user", "")]
    if not last.content:
        raise BadRow("it has no `prompt`")
    if last.role != "user":
        raise BadRow("its prompt does not end with the user's turn")
    return Preference(last.content, chosen, rejected, tuple(history))


def _reply(cells: Mapping[str, object], name: str) -> tuple[list[Message], str]:
    """The messages before the response in a column, and the response."""
    messages = _said(cells.get(name), "assistant")
    if not messages or messages[-1].role != "assistant" or not messages[-1].content:
        raise BadRow(f"it has no `{name}`")
    return messages[:-1], messages[-1].content


def _said(cell: object, speaker: Literal["user", "assistant"]) -> list[Message]:
    """The messages in a cell. Plain text is said by `speaker`."""
    return cell_messages(cell) or ([Message(speaker, text)] if (text := cell_text(cell)) else [])
