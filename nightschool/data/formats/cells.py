"""Converting a cell to text, whatever type its file gave it."""

import datetime
import json
import re
from decimal import Decimal

from nightschool.data.formats import reasons
from nightschool.data.formats.rows import BadRow

# A number with more zeros keeps its exponent: 1e999999999 in full would fill the memory.
_MOST_ZEROS = 100
_DAMAGE = re.compile("[\0\ud800-\udfff]")
_INVISIBLE = "\ufeff\u200b"


def cell_text(cell: object) -> str:
    """A cell as text: a string is trimmed, 72.0 gives "72", and an empty cell gives "".

    Raises BadRow for damaged text, and for a cell that holds several values.
    """
    if isinstance(cell, str):
        return _trimmed(cell)
    match cell:
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case int() | float():
            return _number(Decimal(repr(cell)))
        case Decimal():
            return _number(cell)
        case bytes():
            return _trimmed(cell.decode(errors="surrogateescape"))
        case datetime.datetime():
            return str(cell).removesuffix(" 00:00:00")
        case datetime.date() | datetime.time() | datetime.timedelta():
            return str(cell)
        case []:
            return ""
        case [only] if not isinstance(only, list):
            return cell_text(only)
    raise BadRow(reasons.NOT_TEXT)


def cell_structure(cell: object) -> object:
    """The parsed list if the cell is JSON text of one, as in a CSV file, or else the cell."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            return json.loads(cell, parse_float=Decimal)
        except (ValueError, ArithmeticError, RecursionError):
            pass
    return cell


def _trimmed(text: str) -> str:
    if "\0" in text or not text.isascii():
        if _DAMAGE.search(text):
            raise BadRow(reasons.DAMAGED_TEXT)
        text = text.strip().strip(_INVISIBLE)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.strip()


def _number(number: Decimal) -> str:
    if number.is_nan():  # pandas writes an empty cell as NaN.
        return ""
    if abs(number.adjusted()) > _MOST_ZEROS:
        return str(number)
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text
