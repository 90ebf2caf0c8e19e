"""Reading the user's own preference pairs, in any format that a source may have."""

from pathlib import Path
from typing import NamedTuple

from nightschool.config.data import DataSettings, Source
from nightschool.core.errors import InputError
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.rows import BadRow, Reading, Row, Unreadable
from nightschool.data.ingest.messages import cell_messages
from nightschool.data.ingest.read import read_rows
from nightschool.data.sources.catalogue import catalogue

_QUESTION = ("prompt", "question", "instruction", "problem", "input")
_SHAPE = "Each row needs a prompt, a chosen response and a rejected one, as text or as messages."


class Preference(NamedTuple):
    question: str
    chosen: str
    rejected: str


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
    chosen, rejected = (_exchange(cells.get(name), "assistant") for name in ("chosen", "rejected"))
    asked = next((cells[name] for name in _QUESTION if name in cells), None)
    question = _exchange(asked, "user")["user"] or chosen["user"]
    preference = Preference(question, chosen["assistant"], rejected["assistant"])
    for name, text in zip(("prompt", "chosen", "rejected"), preference, strict=True):
        if not text:
            raise BadRow(f"it has no `{name}`")
    if chosen["user"] != rejected["user"]:
        raise BadRow("its responses answer different prompts")
    if preference.chosen == preference.rejected:
        raise BadRow("its responses are the same")
    return preference


def _exchange(cell: object, speaker: str) -> dict[str, str]:
    """What each role says in a cell of one exchange. Plain text is said by `speaker`."""
    messages = cell_messages(cell)
    said: dict[str, str] = {m.role: m.content for m in messages} or {speaker: cell_text(cell)}
    if len(said) < len(messages) or "tool" in said:
        raise BadRow("not a single exchange")
    return {"user": "", "assistant": ""} | said
