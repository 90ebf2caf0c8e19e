"""A file's bytes as lines of text, whatever encoding and line ends it was saved with."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO

from nightschool.data.formats.rows import Reading

HEAD_BYTES = 65_536

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_STRAY = re.compile("[\udc80-\udcff]")
_REAL_UTF8 = re.compile("[^\0-\x7f\udc80-\udcff]")
# Western words have an accent here and there. A whole word of such bytes is another script.
_FOREIGN_WORD = re.compile("[\udc80-\udcff]{5}")


class Text:
    """Lines end in \\n, \\r\\n or \\r and nowhere else, and each comes with its number."""

    def __init__(self, stream: IO[bytes], reading: Reading) -> None:
        self._stream = stream
        self._reading = reading
        start = stream.read(HEAD_BYTES)
        stream.seek(0)
        self._encoding = reading.settings.encoding or _encoding(start)
        head = start.decode(self._encoding, errors="ignore").lstrip("\ufeff")
        self.head = head.replace("\r\n", "\n").replace("\r", "\n")
        """The start of the text, from which to guess its form."""
        if self._encoding != "utf-8" and not reading.settings.encoding:
            reading.note(f"read as {self._encoding.upper()}")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line. One over the limit is cut just beyond it, and so is still too long."""
        previous = 0
        for number, piece in self.pieces():
            if number != previous:
                previous = number
                yield number, piece.removeprefix("\ufeff")  # Joined files have several marks.

    def pieces(self) -> Iterator[tuple[int, str]]:
        """The text a line at a time, or a part at a time where a line is over the limit."""
        size = self._reading.limits.row_characters + len("\ufeff\n")
        number = 1
        try:
            with io.TextIOWrapper(self._stream, self._encoding, errors="surrogateescape") as text:
                while piece := text.readline(size):
                    yield number, piece if piece.isascii() else self._repaired(piece, number)
                    number += piece[-1] == "\n"
        except UnicodeError:
            raise self._reading.refusal(
                f"is not {self._encoding} text throughout. "
                "Save it as UTF-8, or set the source's encoding."
            ) from None

    def _repaired(self, piece: str, line: int) -> str:
        """Read as Windows-1252 a line that is not UTF-8. One that is part of each stays damaged."""
        if not _STRAY.search(piece) or _REAL_UTF8.search(piece) or self._reading.settings.encoding:
            return piece
        if _FOREIGN_WORD.search(piece):
            raise self._reading.refusal(
                "is neither UTF-8 nor Windows-1252 text. Save it as UTF-8, "
                "or set the source's encoding, such as cp1251 or gbk.",
                line,
            )
        self._reading.note("not UTF-8, so read as Windows-1252; set encoding if it is not", line)
        return piece.encode(errors="surrogateescape").decode("cp1252", errors="surrogateescape")


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte that goes with each ASCII character.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) / 10, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
