"""The user's own function from a row as read to none, one or several rows."""

import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from nightschool.core.errors import InputError
from nightschool.core.plugins import explain, load_plugin
from nightschool.core.text import excerpt
from nightschool.data.formats.cells import plain


class Transform:
    def __init__(self, root: Path, name: str) -> None:
        self._root, self._name = root, name
        self._function = load_plugin(root, name)

    def __call__(self, cells: Mapping[str, object], place: str) -> list[Mapping[str, object]]:
        """The rows that the function makes of one. `place` names that row in an error."""
        try:
            made = self._function(plain(dict(cells)))
            is_several = isinstance(made, list | tuple | Iterator)
            rows = list(made) if is_several else [] if made is None else [made]
        except (Exception, SystemExit) as error:
            why = excerpt(explain(self._root, self._name, error), 300)
            raise InputError(
                f"{self._name} failed on {place}: {why}. Correct it, or have it return None for "
                f"such a row. The row is {excerpt(reprlib.repr(plain(dict(cells))), 300)}"
            ) from error
        return [self._checked(row, place) for row in rows]

    def _checked(self, row: object, place: str) -> Mapping[str, object]:
        if isinstance(row, Mapping) and all(isinstance(name, str) for name in row):
            return {name: plain(cell) for name, cell in row.items()}
        raise InputError(
            f"{self._name} returned {excerpt(reprlib.repr(row))} for {place}. Return a dict such "
            'as {"question": ..., "answer": ...}, a list of them, or None.'
        )
