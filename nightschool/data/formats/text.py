"""Reading a file's bytes as numbered lines of text, whatever its encoding and line ends."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse, islice
from typing import IO

import chardet

from nightschool.data.formats.rows import Reading

HEAD_BYTES = 65_536

_ACCEPTED = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
"""The encodings that are read without the source's `encoding` setting."""
_MISREAD = re.compile("[^\0-\x7f]{5}|[ÂÃ][^\0-\x7f]|â€")
"""What another script, or a stretch of UTF-8, looks like when it is read as Windows-1252."""


class Text:
    """The text of a file. Lines end in \\n, \\r\\n or \\r and nowhere else."""

    def __init__(self, stream: IO[bytes], reading: Reading) -> None:
        self._stream = stream
        self._reading = reading
        self._encoding = reading.settings.encoding or _detect_encoding(stream, reading)
        stream.seek(0)
        head = stream.read(HEAD_BYTES).decode(self._encoding, errors="ignore").lstrip("\ufeff")
        stream.seek(0)
        self.head = head.replace("\r\n", "\n").replace("\r", "\n")
        """The start of the text, from which its format and delimiter are guessed."""

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number. A line over the row limit is cut just beyond that limit."""
        previous = 0
        for number, piece in self.pieces():
            if number != previous:
                previous = number
                # Concatenated files have a byte order mark at the start of each part.
                yield number, piece.removeprefix("\ufeff")

    def pieces(self) -> Iterator[tuple[int, str]]:
        """All the text with line numbers. A line over the row limit comes in several pieces.

        A byte that cannot be decoded becomes a lone surrogate, for which its row is set aside.
        """
        size = self._reading.limits.row_characters + len("\ufeff\n")
        is_guess = self._encoding == "cp1252" and not self._reading.settings.encoding
        number = 1
        try:
            with io.TextIOWrapper(self._stream, self._encoding, errors="surrogateescape") as text:
                while piece := text.readline(size):
                    if is_guess and not piece.isascii():
                        self._check_windows_1252(piece, number)
                    yield number, piece
                    number += piece[-1] == "\n"
        except UnicodeError:
            raise self._reading.refusal(
                f"is not {self._encoding} text throughout. "
                "Save it as UTF-8, or set the source's encoding."
            ) from None

    def _check_windows_1252(self, text: str, line: int) -> None:
        """Nearly any bytes decode as Windows-1252, so the result itself has to be looked at."""
        if _MISREAD.search(text) or _is_utf_8(text.encode("cp1252", "surrogateescape")):
            raise self._reading.refusal(
                "is neither UTF-8 nor Windows-1252 text throughout. Save it as UTF-8, "
                "or set the source's encoding, such as utf-8, cp1251 or gbk.",
                line,
            )
        self._reading.note("not UTF-8, so read as Windows-1252; set encoding if it is not", line)


def _is_utf_8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line


def _detect_encoding(stream: IO[bytes], reading: Reading) -> str:
    # chardet is shown the start and the first bytes outside ASCII, which may be megabytes in.
    # The sample is small so that damage further on costs one row, and not the file's encoding.
    blocks = iter(partial(stream.read, 64), b"")
    sample = b"".join([*islice(blocks, 2), *islice(filterfalse(bytes.isascii, blocks), 4)])
    encoding = chardet.detect(sample, include_encodings=_ACCEPTED, compat_names=False)["encoding"]
    if encoding not in _ACCEPTED:
        raise reading.refusal(
            "does not look like text. Save it as UTF-8, or set the source's encoding."
        )
    if encoding.startswith(("utf-16", "utf-32")):
        reading.note(f"read as {encoding.upper()}")
    return encoding
