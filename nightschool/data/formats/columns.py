"""Looking up a row's columns by name, and getting values from them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_prose, cell_text, is_blank
from nightschool.data.formats.rows import BadRow

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_NOT_IN_KEY = re.compile(r"[\s_\-\ufeff\u200b]+")
_SHORTEST_COPY = 40


def key(name: str) -> str:
    """A column's name in a form that ignores letter case, spaces, underscores and hyphens."""
    return _NOT_IN_KEY.sub("", name).rstrip(":*").casefold()


@dataclass(frozen=True)
class Column:
    name: str
    inside: tuple[str, ...] = ()
    """The path to a value nested in the cell: keys of objects, and positions in lists."""

    def of(self, cells: Mapping[str, object]) -> object:
        value = cells[self.name]
        for step in self.inside:
            if isinstance(value, dict):
                value = value.get(step)
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                return None
        return value

    @property
    def columns(self) -> tuple["Column", ...]:
        return (self,)

    def __str__(self) -> str:
        return ".".join((self.name.strip(), *self.inside))


@dataclass(frozen=True)
class Template:
    """Text with columns filled in, as in `{Body} {Question}`."""

    parts: tuple[str | Column, ...]

    def of(self, cells: Mapping[str, object]) -> str:
        """The filled template, or "" if all its columns are empty in this row."""
        texts = {column: cell_prose(column.of(cells)) for column in self.columns}
        if not any(texts.values()):
            return ""
        return "".join(part if isinstance(part, str) else texts[part] for part in self.parts)

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(part for part in self.parts if isinstance(part, Column))

    def __str__(self) -> str:
        return repr("".join(p if isinstance(p, str) else f"{{{p}}}" for p in self.parts))


@dataclass(frozen=True)
class Joined:
    """Columns that together make one text, such as a passage and a question about it."""

    columns: tuple[Column, ...]
    joint: str = "\n\n"
    labelled: bool = False
    """Whether each text follows its column's name, as a premise and a hypothesis must."""

    def of(self, cells: Mapping[str, object]) -> str:
        texts = {column: cell_prose(column.of(cells)) for column in self.columns}
        if key(self.columns[-1].name) == "questions":
            cell_text(self.columns[-1].of(cells))  # Raises if it lists several.
        if self.labelled:
            return self.joint.join(f"{column}: {text}" for column, text in texts.items() if text)
        # Some files hold the passage both in its own column and in the prompt.
        last = texts[self.columns[-1]]
        shown = [t for t in texts.values() if t == last or len(t) < _SHORTEST_COPY or t not in last]
        return self.joint.join(filter(None, shown))

    def __str__(self) -> str:
        return repr(self.joint.join(f"{{{column}}}" for column in self.columns))


@dataclass(frozen=True)
class FirstFilled:
    """The first of several columns that is not blank in a row."""

    columns: tuple[Column, ...]

    def chosen(self, cells: Mapping[str, object]) -> Column:
        return next((c for c in self.columns if not is_blank(c.of(cells))), self.columns[0])

    def of(self, cells: Mapping[str, object]) -> object:
        return self.chosen(cells).of(cells)

    def __str__(self) -> str:
        return str(self.columns[0])


Getter = Column | Template | Joined | FirstFilled


class Header:
    """Looks up columns by name, and records which of those named in the settings are missing."""

    def __init__(self, names: Collection[str]) -> None:
        self.missing: list[str] = []
        self._names: dict[str, list[str]] = {}
        for name in names:
            self._names.setdefault(key(name), []).append(name)

    def find(self, spec: str | None, usual: Iterable[str]) -> Getter | None:
        """What a setting names. With None, the first of the usual names, and with "", nothing."""
        if spec is None:
            return self.first(usual)
        return self.given(spec) if spec else None

    def first(self, usual: Iterable[str]) -> Column | None:
        return next(self.each(usual), None)

    def each(self, usual: Iterable[str]) -> Iterator[Column]:
        return filter(None, map(self.column, usual))

    def series(self, names: Iterable[str]) -> tuple[Column, ...]:
        """The columns of these names, up to the first that is missing."""
        return tuple(filter(None, takewhile(bool, map(self.column, names))))

    def given(self, spec: str) -> Getter | None:
        """The column or template that a setting names, or None if a column is missing."""
        if key(spec) in self._names or not _PLACEHOLDER.search(spec):
            return self._required(spec)
        parts: list[str | Column | None] = []
        end = 0
        for match in _PLACEHOLDER.finditer(spec):
            parts += [
                spec[end : match.start()],
                self._required(match[1]) if match[1] else match[0][0],
            ]
            end = match.end()
        return None if None in parts else Template(tuple(filter(None, (*parts, spec[end:]))))

    def _required(self, name: str) -> Column | None:
        if self._names.get(key(name), []).count(name) == 1:
            return Column(name)
        column = self.column(name)
        if column is None:
            self.missing.append(name)
        return column

    def column(self, name: str) -> Column | None:
        outer, *inside = [name] if key(name) in self._names else name.split(".")
        match self._names.get(key(outer), []):
            case []:
                return None
            case [only]:
                return Column(only, tuple(inside))
            case twins:
                raise BadRow(reasons.TWIN_COLUMNS, " and ".join(map(repr, twins)))
