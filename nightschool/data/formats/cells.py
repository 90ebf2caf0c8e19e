"""Converting a cell to text or to JSON, whatever type its file gave it."""

import ast
import datetime
import json
import re
import warnings
from decimal import Decimal

from nightschool.data.formats import reasons
from nightschool.data.formats.rows import BadRow

# A number with more zeros keeps its exponent: 1e999999999 in full would fill the memory.
_MOST_ZEROS = 100
_MOST_DIGITS = 4000  # Python refuses to print a longer integer.
_DAMAGE = re.compile("[\0\ud800-\udfff]")
_INVISIBLE = "\ufeff\u200b"
_PYTHON_LITERAL = re.compile(r"""\s*[\[{][\s\[{(]*['"]""")
# NumPy prints an array without commas, and Python would join its strings into one.
_NUMPY_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s+(?=['"{]))?""")
_PASSAGE_KEYS = ("text", "paragraph_text", "passage_text", "sentences", "contexts", "content")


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


def is_blank(cell: object) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell != cell


def cell_structure(cell: object) -> object:
    """The list or object that a text cell spells in JSON or in Python, or else the cell."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    try:
        return json.loads(cell, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        return _python_literal(cell) if _PYTHON_LITERAL.match(cell) else cell


def cell_prose(cell: object) -> str:
    """A cell as text for a model to read. It may hold paragraphs, titled passages or a table."""
    match cell:
        case [str(title), list(sentences)]:
            return f"{cell_text(title)}\n{' '.join(map(cell_prose, sentences))}"
        case list(rows) if rows and all(map(_is_table_row, rows)):
            return "\n".join(" | ".join(map(cell_text, row)) for row in rows)
        case list(paragraphs):
            return "\n\n".join(filter(None, map(cell_prose, paragraphs)))
        case dict(fields):
            return _passage(fields)
    return cell_text(cell)


def cell_json(cell: object) -> str:
    """A cell as JSON text, with its keys in the file's order."""
    return cell_text(json.dumps(plain(cell), ensure_ascii=False, default=cell_text))


def plain(cell: object) -> object:
    """The cell in JSON's types: numbers are read as exact decimals, and become int or float."""
    match cell:
        case Decimal():
            is_whole = cell.as_tuple().exponent == 0 and cell.adjusted() < _MOST_DIGITS
            return int(cell) if is_whole else float(cell)
        case list() | tuple():
            return [plain(item) for item in cell]
        case set() | frozenset():
            return sorted(map(plain, cell), key=str)
        case dict():
            return {str(name): plain(value) for name, value in cell.items()}
    return cell


def _python_literal(text: str) -> object:
    """Parse a list or a dict as pandas writes one to a table. Any other text is returned."""
    with_commas = _NUMPY_GAP.sub(lambda part: part[1] + ("," if part[2] else ""), text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(with_commas)
        return json.loads(json.dumps(value)) if isinstance(value, list | dict) else text
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _is_table_row(row: object) -> bool:
    return isinstance(row, list) and not any(isinstance(cell, list | dict) for cell in row)


def _passage(fields: dict[str, object]) -> str:
    """A passage's title and text. Its other fields are left out, as they may mark the answer."""
    text = next((fields[name] for name in _PASSAGE_KEYS if name in fields), None)
    match fields.get("title"), text:
        case _, None:
            return cell_json(fields)
        case list(titles), list(texts) if len(titles) == len(texts):
            pairs = zip(titles, texts, strict=True)
            return cell_prose([[title, t if isinstance(t, list) else [t]] for title, t in pairs])
    return "\n".join(filter(None, map(cell_prose, (fields.get("title"), text))))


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
