"""A row together with its layout, so that a fault in a cell names the cell's column."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.columns import Column, FirstFilled, Getter
from nightschool.data.formats.layout import Layout
from nightschool.data.formats.rows import BadRow, Reading, Row

Value = TypeVar("Value")


class Record(NamedTuple):
    row: Row
    layout: Layout
    reading: Reading

    def cell(self, part: str) -> object:
        """The cell of one of the layout's parts, such as "answer", or None if there is none."""
        return self.read(part, lambda cell: cell)

    def read(self, part: str, reader: Callable[[object], Value]) -> Value:
        """What `reader` makes of a part's cell."""
        getter: Getter | None = getattr(self.layout, part)
        if isinstance(getter, FirstFilled):
            usual, getter = getter.columns[0], getter.chosen(self.row.cells)
            if getter != usual:
                self.note(f"where {excerpt(str(usual))} is blank, {excerpt(str(getter))} is read")
        cell = None
        try:
            return reader(cell := getter and getter.of(self.row.cells))
        except BadRow as bad:
            if isinstance(getter, Column) and not bad.column:
                bad.column = excerpt(str(getter))
                if bad.reason == reasons.NOT_TEXT and (path := _way_to_text(cell, part)):
                    bad.cure = (
                        f"Name the part that you want, as in columns.{part}: {bad.column}{path}."
                    )
            raise

    def cells(self, getters: tuple[Getter, ...]) -> list[object]:
        return [getter.of(self.row.cells) for getter in getters]

    def note(self, message: str) -> None:
        self.reading.note(message, self.row.line)

    def lacking(self, reason: str, part: str = "answer", cure: str = "") -> BadRow:
        """The error for a row in which a part is blank or has no column."""
        missing = self.layout.missing
        shown = f"there is no column {', '.join(missing)}" if missing else ""
        column = excerpt(str(getattr(self.layout, part) or ""))
        return BadRow(reason, shown, column=column, cure="" if missing else cure)


def _way_to_text(cell: object, part: str) -> str:
    """The path to the first value inside a cell, as in `.text.0`."""
    path = ""
    if part == "question" and isinstance(cell, list) and isinstance(cell[0], str):
        return ""  # The first of a question's words or turns is not the question.
    while isinstance(cell, list | dict) and cell:
        step, cell = next(enumerate(cell) if isinstance(cell, list) else iter(cell.items()))
        path += f".{step}"
    return excerpt(path)
