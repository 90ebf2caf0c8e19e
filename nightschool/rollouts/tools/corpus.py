"""Splitting the search tool's corpus into passages, from text or any format that ingest reads."""

import re
from collections.abc import Iterator
from pathlib import Path

from nightschool.config.stages.data import Limits
from nightschool.core.errors import InputError
from nightschool.data.formats.cells import cell_text
from nightschool.data.formats.header import NoHeader
from nightschool.data.formats.rows import BadRow, Reading, Unreadable
from nightschool.data.formats.text import Text
from nightschool.data.ingest.read import read_rows
from nightschool.data.sources.origin import Origin
from nightschool.rollouts.tools.corpus_files import corpus_files, is_prose

PASSAGE_CHARACTERS = 600

_NO_TEXT = "has no `text` column to search. Give it one."
_PIECE = re.compile(
    rf"(?s).{{1,{PASSAGE_CHARACTERS}}}$|.{{1,{PASSAGE_CHARACTERS - 1}}}[.!?](?= )"
    rf"|.{{1,{PASSAGE_CHARACTERS}}}(?= )|.{{1,{PASSAGE_CHARACTERS}}}"
)
"""Matches one passage: the rest of the text if it fits, or else whole sentences or words."""


def read_passages(root: Path, corpus: str) -> list[str]:
    passages = [
        f"{title}: {piece.strip()}" if title else piece.strip()
        for origin in corpus_files(root, corpus)
        for title, text in _documents(origin)
        for piece in _PIECE.findall(" ".join(text.split()))
    ]
    if not passages:
        raise InputError(f"{corpus} holds no text to search. Correct prompt.tools.search.corpus.")
    return list(dict.fromkeys(passages))


def _documents(origin: Origin) -> Iterator[tuple[str, str]]:
    """The title and the text of each document in a file."""
    reading = Reading(origin.address, origin.settings, Limits())
    try:
        yield from (_paragraphs if is_prose(origin) else _rows)(origin, reading)
    except NoHeader:
        raise reading.refusal(_NO_TEXT) from None


def _rows(origin: Origin, reading: Reading) -> Iterator[tuple[str, str]]:
    for row in read_rows(origin, reading):
        if isinstance(row, Unreadable):
            raise reading.refusal(f"cannot be searched: {row.reason}. Mend that row.", row.line)
        cells = {name.strip().casefold(): cell for name, cell in row.cells.items()}
        if "text" not in cells:
            raise reading.refusal(_NO_TEXT, row.line)
        yield _text(cells.get("title"), reading, row.line), _text(cells["text"], reading, row.line)


def _paragraphs(origin: Origin, reading: Reading) -> Iterator[tuple[str, str]]:
    """Each paragraph, titled by the Markdown heading before it if there is one."""
    assert origin.path
    with origin.path.open("rb") as file:
        text = "".join(piece for _, piece in Text(file, reading).pieces())
    title = ""
    for paragraph in re.split(r"\n\s*\n", text.removeprefix("\ufeff")):
        if heading := re.match(r"\s*#{1,6} +(.*)", paragraph):
            title, paragraph = heading[1].strip(), paragraph[heading.end() :]
        yield _text(title, reading), _text(paragraph, reading)


def _text(cell: object, reading: Reading, line: int | None = None) -> str:
    try:
        return cell_text(cell)
    except BadRow as bad:
        raise reading.refusal(f"cannot be searched: {bad.reason}. Mend that.", line) from None
