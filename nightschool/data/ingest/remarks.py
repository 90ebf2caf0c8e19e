"""Telling the user which columns were read, and which unread ones may belong to the question."""

import re
from collections import Counter
from collections.abc import Sequence

from nightschool.core.text import excerpt
from nightschool.data.formats.columns import key
from nightschool.data.formats.layout import Layout
from nightschool.data.formats.names import CONTEXT, INPUT, QUESTION, SOLUTION
from nightschool.data.formats.rows import Reading
from nightschool.data.ingest.record import Record
from nightschool.grading.graders import grader_class
from nightschool.types.message import Message

ROWS_LOOKED_AT = 200
_MOST_LAYOUTS_NOTED = 5
_LONG_TEXT = 200
_OF_A_QUESTION = {
    *(*QUESTION, *INPUT, "body", "evidence", "hint", "background", "schema", "facts"),
    *(*CONTEXT, "premise", "claim", "passages", "documents"),
}
_LABELLED = {"answer", "target", "aspect", "word"}
"""Names of what a row's label may be about, beside its question."""
_OF_AN_ANSWER = re.compile("|".join(("answer", "generation", "cot", "messages", *SOLUTION)))


class Remarks:
    """The notes on the columns of one file."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._layouts = self._rows = 0
        self._suspects: Counter[tuple[str, str]] = Counter()

    def on_layout(self, layout: Layout, names: tuple[str, ...]) -> None:
        if not layout.question or self._layouts == _MOST_LAYOUTS_NOTED:
            return
        self._layouts += 1
        note, given = self._reading.note, self._reading.settings.columns
        for part in ("question", "answer", "solution", "tags"):
            getter = getattr(layout, part)
            if getter and str(getter) != part and not getattr(given, part):
                verb = "are" if part == "tags" else "is"
                note(f"the {part} {verb} read from {excerpt(str(getter))}")
        if layout.system and not given.system:
            note(f"the system message is read from {excerpt(str(layout.system))}")
        used = layout.names
        if unused := [name for name in names if name not in used]:
            note(f"columns not used: {excerpt(', '.join(unused))}")
        if layout.missing:
            note(f"there is no column {', '.join(layout.missing)}")

    def on_question(self, record: Record, question: str, history: Sequence[Message]) -> None:
        """Look for unread cells that the question may need, unless the settings define it."""
        self._rows += 1
        if self._rows > ROWS_LOOKED_AT or self._reading.settings.columns.question:
            return
        used = record.layout.names
        has_labels = grader_class(self._reading.settings.grader).needs_labels
        shown = "\n\n".join([question, *(turn.content for turn in history)])
        for name, cell in record.row.cells.items():
            is_labelled = has_labels and key(name) in _LABELLED and isinstance(cell, str)
            if name not in used and (is_labelled or _may_belong(name, cell, shown)):
                self._suspects[name, _cure(name, record.layout)] += 1

    def finish(self) -> None:
        for (name, cure), rows in self._suspects.most_common(3):
            if 10 * rows >= min(self._rows, ROWS_LOOKED_AT):
                self._reading.note(
                    f"the column {excerpt(name)} is left out, and may belong to the question. To "
                    f"show it, {cure}"
                )


def _cure(name: str, layout: Layout) -> str:
    if layout.is_chat:  # A template would make one text of all the turns, with the reply.
        return "name it in columns.system, or add it to a message with a transform"
    columns = layout.question.columns if layout.question else ()
    own = "\\n\\n".join(f"{{{column}}}" for column in columns)
    return f'set columns.question to "{{{excerpt(name)}}}\\n\\n{excerpt(own)}"'


def _may_belong(name: str, cell: object, question: str) -> bool:
    """Whether a cell has a question's name, is long text, or is mentioned by the question."""
    text = str(cell).strip() if isinstance(cell, str | list | dict) and cell else ""
    # A column that repeats the question, as Alpaca's `text` does, may go on to the answer.
    opening = question.partition("\n\n")[0]
    if not text or text in question or opening in text or _OF_AN_ANSWER.search(key(name)):
        return False
    mention = rf"\b(?:the|this|following|given) {re.escape(name.strip().replace('_', ' '))}\b"
    is_mentioned = re.search(mention, question, re.IGNORECASE) is not None
    return key(name) in _OF_A_QUESTION or is_mentioned or len(text) > _LONG_TEXT
