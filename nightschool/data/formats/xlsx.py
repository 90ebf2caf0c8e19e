"""Reading Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from typing import IO, Any

from nightschool.core.errors import InputError
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.compressed import check_growth, size_of
from nightschool.data.formats.header import Line, NoHeader, named_rows
from nightschool.data.formats.rows import Reading, Row, Unreadable

_ROWS_IN_A_SHEET = 1_048_576
_ROWS_PER_BATCH = 256
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^]]*\]')


def read(stream: IO[bytes], reading: Reading) -> Iterator[Row | Unreadable]:
    with closing(_open(stream, reading)) as workbook:
        sheets = _sheets(workbook, reading)
        headless: list[NoHeader] = []
        has_rows = False
        for sheet in sheets:
            # A stray delimiter cannot shift a sheet's cells, so a remark beside a row is harmless.
            rows = named_rows(_lines(sheet, reading), reading, allow_remarks=True)
            title = sheet.title if len(workbook.worksheets) > 1 else ""
            try:
                for row in rows:
                    has_rows = True
                    yield row._replace(sheet=title)
            except NoHeader as error:
                headless.append(error)
                reading.note(f"the sheet {sheet.title} is skipped: it has no question and answer")
        if headless and not has_rows:
            raise headless[0]


def _open(stream: IO[bytes], reading: Reading) -> Any:
    import openpyxl

    with _guarded(reading):
        packed = size_of(stream)
        with zipfile.ZipFile(stream) as archive:
            check_growth(sum(member.file_size for member in archive.infolist()), packed, reading)
        return openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)


def _sheets(workbook: Any, reading: Reading) -> list[Any]:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if wanted := reading.settings.sheet:
        if wanted not in sheets:
            raise reading.refusal(f"has no sheet {wanted}. Choose from {', '.join(sheets)}.")
        return [sheets[wanted]]
    for title, sheet in sheets.items():
        if sheet.sheet_state != "visible":
            reading.note(f"the hidden sheet {title} is skipped")
        elif len(sheets) > 1:
            reading.note("every visible sheet is read. To choose one, set the source's sheet")
    return [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]


def _lines(sheet: Any, reading: Reading) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs declare too few rows, and the rest would be lost.
    rows = enumerate(islice(sheet.iter_rows(), _ROWS_IN_A_SHEET), 1)
    while True:
        with _guarded(reading):
            batch = [
                (n, [_typed(cell) for cell in row]) for n, row in islice(rows, _ROWS_PER_BATCH)
            ]
        if not batch:
            return
        yield from batch


def _typed(cell: Any) -> object:
    """A cell's value as it was typed, which its number format tells: 007, 25% or 1/3."""
    value = cell.value
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    # Excel keeps 15 digits. Those beyond are the noise of binary fractions.
    number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
    style = _LITERAL.sub("", cell.number_format or "")
    if "%" in style:
        return f"{cell_text(number * 100)}%"
    if "?/" in style:
        fraction = Fraction(number).limit_denominator(999)
        return str(fraction) if Decimal(f"{float(fraction):.15g}") == number else number
    if set(style) == {"0"} and isinstance(value, int):
        return str(value).zfill(len(style))
    return number


@contextmanager
def _guarded(reading: Reading) -> Iterator[None]:
    """Silence openpyxl's warnings, and turn its errors, which are of any type, into a refusal."""
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except InputError:
            raise
        except Exception:
            raise reading.refusal(
                "is not a sound xlsx workbook. If it is a zip archive, unpack it. "
                "Otherwise save it again, as xlsx or CSV."
            ) from None
