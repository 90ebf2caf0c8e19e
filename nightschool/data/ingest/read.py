"""Reading a file or a data set: each row becomes a problem, or is set aside."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, NamedTuple

from nightschool.config.stages.data import HUB, REASONING_GYM
from nightschool.core.text import excerpt
from nightschool.data.formats import detect, parquet, reasons
from nightschool.data.formats.compressed import gunzip, is_gzipped
from nightschool.data.formats.nested import unnested
from nightschool.data.formats.rows import BadRow, Reading, Row, Unreadable
from nightschool.data.ingest.convert import Converter
from nightschool.data.ingest.transform import Transform
from nightschool.data.sources import hub, local, reasoning_gym, s3
from nightschool.data.sources.origin import KINDS_READ, Origin, unzipped
from nightschool.grading.graders import Graders
from nightschool.types.problem import ENVIRONMENT, Problem


class Kept(NamedTuple):
    file: str
    line: int
    problem: Problem


class SetAside(NamedTuple):
    file: str
    line: int
    reason: str
    excerpt: str
    column: str = ""
    cure: str = ""
    """Advice for this very row, where it is better than the reason's own."""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}: {self.excerpt}".removesuffix(": ")


def read(origin: Origin, reading: Reading, labels: Sequence[str] = ()) -> Iterator[Kept | SetAside]:
    """Yield each row as kept or set aside, in order. Warnings are added to `reading.notes`.

    `labels` is the closed set of a source of labels. Without it, each label is kept as written.
    """
    if not origin.readable:
        reading.note(f"skipped, since it is not named as {KINDS_READ}")
        return
    if not origin.named and _is_named_like_a_test_set(origin):
        reading.note("this will be trained on. To hold it out, list it with role: test")

    def reread() -> Iterator[Row]:
        rows = shaped_rows(origin, Reading(origin.address, origin.settings, reading.limits))
        return (row for row in rows if isinstance(row, Row))

    with Graders(origin.root) as graders:
        converter = Converter(origin, reading, graders, labels, reread)
        for row in shaped_rows(origin, reading):
            file = file_of(origin, row)
            if isinstance(row, Unreadable):
                yield SetAside(file, row.line, row.reason, excerpt(row.text))
                continue
            try:
                yield Kept(file, row.line, converter.problem(row))
            except BadRow as bad:
                shown = excerpt(bad.shown or shown_row(row))
                yield SetAside(file, row.line, bad.reason, shown, bad.column, bad.cure)
            except RecursionError:  # JSON that is written inside a text cell escapes the limit.
                yield SetAside(file, row.line, reasons.TOO_DEEP, excerpt(shown_row(row)))
        converter.finish()


def shaped_rows(origin: Origin, reading: Reading) -> Iterator[Row | Unreadable]:
    """The rows that each hold one problem, after the source's transform if it has one."""
    name = origin.settings.transform
    transform = Transform(origin.root, name) if name else None
    for row in read_rows(origin, reading):
        if isinstance(row, Unreadable):
            yield row
            continue
        made = (
            transform(row.cells, f"{file_of(origin, row)}, line {row.line}") if transform else None
        )
        if made == []:
            yield Unreadable(row.line, reasons.LEFT_OUT, shown_row(row), row.sheet)
        for cells in [row.cells] if made is None else made:
            is_whole = origin.settings.columns.question or origin.settings.grader == ENVIRONMENT
            problems = [cells] if is_whole else unnested(cells)
            yield from (Row(row.line, each, row.sheet) for each in problems)


def file_of(origin: Origin, row: Row | Unreadable) -> str:
    return f"{origin.address}[{row.sheet}]" if row.sheet else origin.address


def read_rows(origin: Origin, reading: Reading) -> Iterator[Row | Unreadable]:
    if origin.address.startswith(REASONING_GYM):
        yield from reasoning_gym.rows(origin.settings)
        return
    if origin.address.startswith(HUB):
        yield from parquet.read_dataset(hub.load(origin.settings), reading)
        return
    try:
        with _opened(origin, reading) as stream:
            yield from detect.read(stream, origin.format, reading)
    except OSError as error:
        raise local.unreadable(origin.address, error) from None


@contextmanager
def _opened(origin: Origin, reading: Reading) -> Iterator[IO[bytes]]:
    """Open a file's unpacked bytes as a seekable stream, which Parquet and xlsx need."""
    with ExitStack() as files:
        stream: IO[bytes]
        if origin.path:
            stream = files.enter_context(origin.path.open("rb"))
        else:
            stream = files.enter_context(tempfile.TemporaryFile())
            s3.download(origin, stream)
            stream.seek(0)
        if is_gzipped(stream):
            packed, stream = stream, files.enter_context(tempfile.TemporaryFile())
            gunzip(packed, stream, reading)
            stream.seek(0)
        yield stream


def _is_named_like_a_test_set(origin: Origin) -> bool:
    stem = unzipped(origin.address).stem.lower()
    return stem in {"test", "eval"} and origin.settings.role in {"split", "train"}


def shown_row(row: Row) -> str:
    """A row as one line for a message, with each cell cut short so that all can be seen."""
    texts = (
        (name, cell if isinstance(cell, str) else json.dumps(cell, default=str).strip('"'))
        for name, cell in row.cells.items()
    )
    return " | ".join(f"{name}: {text[:40]}" for name, text in texts)
