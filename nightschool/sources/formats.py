"""Which reader a file gets."""

from collections.abc import Iterator
from typing import IO

from nightschool.config.data import Format
from nightschool.sources import json_lines
from nightschool.sources.rows import Reading, Row, Unreadable
from nightschool.sources.text import Text


def read(
    stream: IO[bytes], named_as: Format | None, reading: Reading
) -> Iterator[Row | Unreadable]:
    return json_lines.read(Text(stream, reading), reading)
