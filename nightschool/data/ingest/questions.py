"""Reading a file of questions to answer. They are posed as in training, and need no answers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from nightschool.config.stages.data import Columns, DataSettings, Source
from nightschool.core.errors import InputError
from nightschool.core.images import ImageStore
from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.columns import key
from nightschool.data.formats.header import NoHeader
from nightschool.data.formats.layout import Layout
from nightschool.data.formats.rows import BadRow, Reading, Row, Unreadable
from nightschool.data.ingest.convert import Converter
from nightschool.data.ingest.labels import LabelSets
from nightschool.data.ingest.read import file_of, shaped_rows, shown_row
from nightschool.data.sources.catalogue import as_configured, catalogue
from nightschool.data.sources.origin import KINDS_READ, Origin
from nightschool.grading.graders import Graders, grader_class
from nightschool.types.problem import Problem

_OF_THE_TASK = (
    *("grader", "answer_format", "instruction", "labels", "show_labels", "json_schema", "ndcg_at"),
    *("code", "sql", "judge", "transform", "environment", "episodes", "box"),
)
"""The settings of a source that say how its questions are posed, and not how its file is stored."""

_NO_REFERENCE = (
    *(reasons.NO_ANSWER, reasons.NO_REFERENCE, reasons.NO_REPLY, reasons.NO_QUERY),
    reasons.NO_TESTS,
)
_STAND_IN = "stand-in tests"


class Question(NamedTuple):
    """One row: its problem, or else the reason why it has none."""

    file: str
    line: int
    id: str | None
    """The row's own `id`, if it has such a column."""
    problem: Problem | None
    error: str | None = None


def question_files(
    root: Path,
    data: DataSettings,
    file: str,
    cwd: Path,
    source: str | None,
    column: str | None,
    images: ImageStore | None = None,
) -> list[Origin]:
    """The files that `file` names, each with the settings by which its questions are posed.

    Those are its own if it is in `data.sources`, and otherwise the ones that the sources share.
    `source` chooses one by its name or path, and with "" no source's settings apply.
    """
    try:
        asked = [replace(each, source="") for each in catalogue(cwd, [Source(path=file)], images)]
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"The file of questions cannot be read: {fault}.") from None
    origins = []
    for found in as_configured(asked, root, data.sources):
        origin, is_a_source = replace(found, root=root, images=images), bool(found.source)
        if source is not None or not is_a_source:
            models = _to_follow(data.sources, source) if source != "" else [Source(path=file)]
            origin = _posed_like(origin, models, data)
        if column:
            columns = origin.settings.columns.model_copy(update={"question": column})
            origin = _with(origin, columns=columns)
        origins.append(origin)
    return origins


def read_questions(origin: Origin, data: DataSettings, notes: list[str]) -> Iterator[Question]:
    """Yield every row, in order. After the last, any warnings are added to `notes`."""
    if not origin.readable:
        notes.append(f"skipped, since it is not named as {KINDS_READ}")
        return
    bare = _with(origin, unlabelled=True)
    reading = Reading(origin.address, bare.settings, data.limits)
    with Graders(origin.root) as graders:
        poser = _Poser(origin, data, graders)
        for row in shaped_rows(bare, reading):
            place = file_of(origin, row), row.line
            if isinstance(row, Unreadable):
                yield Question(*place, None, None, _explained(row.reason, row.text))
                continue
            try:
                yield Question(*place, _own_id(row), poser.problem(row))
            except BadRow as bad:
                error = _explained(bad.reason, bad.shown or shown_row(row))
                yield Question(*place, _own_id(row), None, error)
            except RecursionError:
                yield Question(*place, None, None, reasons.TOO_DEEP)
    notes += [*reading.notes, *poser.notes()]


class _Poser:
    """Poses a row with its reference if it has one that can be used, and otherwise without."""

    def __init__(self, origin: Origin, data: DataSettings, graders: Graders) -> None:
        labels = LabelSets(data, None).of(_with(origin, unlabelled=True))
        self._readings: list[Reading] = []
        self._runs_code = grader_class(origin.settings.grader).runs_code

        def converter(changed: Origin) -> Converter:
            def reread() -> Iterator[Row]:
                return (row for row in _rows(origin, data) if isinstance(row, Row))

            self._readings.append(reading := Reading(origin.address, changed.settings, data.limits))
            return Converter(changed, reading, graders, labels, reread)

        self._with_reference = converter(origin)
        if self._runs_code:  # A program's problem is only ever posed with tests.
            columns = origin.settings.columns.model_copy(update={"answer": _STAND_IN})
            self._without = converter(_with(origin, columns=columns))
        else:
            self._without = converter(_with(origin, unlabelled=True))

    def problem(self, row: Row) -> Problem:
        try:
            return self._with_reference.problem(row)
        except BadRow as bad:
            reason = bad.reason
        if self._runs_code:
            row = row._replace(cells={**row.cells, _STAND_IN: "assert True"})
        problem = replace(self._without.problem(row), answer="")
        if reason not in _NO_REFERENCE:
            self._readings[0].note(f"a row whose reference is unusable ({reason}) has no verdict")
        return problem

    def notes(self) -> list[str]:
        self._with_reference.finish()
        self._without.finish()
        notes = dict.fromkeys(note for reading in self._readings for note in reading.notes)
        # Ids and the like are expected here, and a column that the question may need has a note.
        return [note for note in notes if not note.startswith("columns not used")]


def _to_follow(sources: Sequence[Source], name: str | None) -> Sequence[Source]:
    """The source with this name or path, or else those trained on, if they pose questions alike."""
    names = ", ".join(each.name or each.path for each in sources)
    if name is not None:
        for source in sources:
            if name == source.name or Path(name) == Path(source.path):
                return [source]
        raise InputError(f"There is no source {name}. Choose from {names}.")
    trained = [each for each in sources if each.role in ("split", "train")] or sources
    if len({each.model_dump_json(include=set(_OF_THE_TASK)) for each in trained}) > 1:
        raise InputError(
            "The sources pose their questions in different ways, and this file is none of them. "
            f"Name the one to follow with --source: {names}. With --source '', each question is "
            "asked as it is written."
        )
    return trained


def _posed_like(origin: Origin, sources: Sequence[Source], data: DataSettings) -> Origin:
    """The file with these sources' task, and the first of their `columns` that it has."""
    origin = _with(origin, **{name: getattr(sources[0], name) for name in _OF_THE_TASK})
    for source in sources if origin.readable else ():
        named = _with(origin, columns=source.columns)
        if source.columns != Columns() and _has_its_columns(named, data):
            return named
    return _with(origin, columns=Columns())


def _has_its_columns(origin: Origin, data: DataSettings) -> bool:
    """Whether the file's first row has the columns that its settings name, but for answers."""
    with suppress(NoHeader, BadRow):
        for row in _rows(origin, data):
            if isinstance(row, Row):
                layout = Layout.of(row.cells, _with(origin, unlabelled=True).settings)
                return not layout.missing
    return False


def _rows(origin: Origin, data: DataSettings) -> Iterator[Row | Unreadable]:
    bare = _with(origin, unlabelled=True)
    return shaped_rows(bare, Reading(bare.address, bare.settings, data.limits))


def _with(origin: Origin, **settings: object) -> Origin:
    return replace(origin, settings=origin.settings.model_copy(update=settings))


def _own_id(row: Row) -> str | None:
    for name, cell in row.cells.items():
        if key(name) == "id":
            with suppress(BadRow):
                return cell_text(cell) or None
    return None


def _explained(reason: str, shown: str) -> str:
    return f"{reason}: {excerpt(shown)}".removesuffix(": ")
