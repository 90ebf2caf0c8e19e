"""Reading a file's bytes as numbered lines of text, whatever its encoding and line ends."""

import io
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
_OTHER_SCRIPTS = (
    *("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("gb18030", "big5hkscs", "cp932", "cp949"),
)
"""Encodings that are recognised only to refuse the file, and to suggest the setting."""
_LEAST_CONFIDENCE = 0.25
"""A weaker guess of another script is ignored: a French à alone passes for a Russian word."""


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
                        warning = "not UTF-8, so read as Windows-1252; set encoding if it is not"
                        self._reading.note(warning, number)
                    yield number, piece
                    number += piece[-1] == "\n"
        except UnicodeError:
            raise self._reading.refusal(
                f"is not {self._encoding} text throughout. "
                "Save it as UTF-8, or set the source's encoding."
            ) from None


def _detect_encoding(stream: IO[bytes], reading: Reading) -> str:
    # chardet is shown the start and the first bytes outside ASCII, which may be megabytes in.
    # The sample is small so that damage further on costs one row, and not the file's encoding.
    blocks = iter(partial(stream.read, 64), b"")
    sample = b"".join([*islice(blocks, 2), *islice(filterfalse(bytes.isascii, blocks), 4)])
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=_ACCEPTED + _OTHER_SCRIPTS,
        compat_names=False,
    )
    for guess in guesses:
        encoding = guess["encoding"]
        if encoding in _OTHER_SCRIPTS and guess["confidence"] > _LEAST_CONFIDENCE:
            raise reading.refusal(
                "is neither UTF-8 nor Windows-1252 text. Save it as UTF-8, "
                f"or set the source's encoding, which may be {encoding}."
            )
        if encoding in _ACCEPTED:
            if encoding.startswith(("utf-16", "utf-32")):
                reading.note(f"read as {encoding.upper()}")
            return encoding
    raise reading.refusal(
        "does not look like text. Save it as UTF-8, or set the source's encoding."
    )
