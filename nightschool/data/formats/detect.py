"""Choosing a file's reader: by its first bytes before its name, which is often wrong."""

import re
from collections.abc import Iterator
from typing import IO

from nightschool.config.stages.data import Format
from nightschool.data.formats import csv, json, jsonl, parquet, xlsx
from nightschool.data.formats.rows import Reading, Row, Unreadable
from nightschool.data.formats.text import Text
from nightschool.data.sources.origin import KINDS_READ

_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as plain xlsx.",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard. Unpack it, or pack it with gzip.",
    b"\xfd7zXZ": "packed with xz. Unpack it, or pack it with gzip.",
    b"BZh91AY": "packed with bzip2. Unpack it, or pack it with gzip.",
    b"\x1f\x8b": "gzipped twice. Unpack it once.",
    b"version https://git-lfs": "only a Git LFS pointer. Fetch the file with `git lfs pull`.",
    b"<!DOCTYPE": "a web page. Download the raw file.",
    b"%PDF": f"a PDF file. Save the problems as {KINDS_READ}.",
}
_PREAMBLE = re.compile(r"(?:\s*(?:```|//|#).*)*")
_OPENS_DOCUMENT = re.compile(r"\s*(?:\[\s*[{\]]|\{[ \t]*\n\s*\")")
_OBJECT_PER_LINE = re.compile(r"\s*\{.*\}[ \t,]*\n\s*\{")
_OPENS_JSON = re.compile(r'\s*(?:\[\s*\{|\{\s*")')


def read(
    stream: IO[bytes], named_as: Format | None, reading: Reading
) -> Iterator[Row | Unreadable]:
    start = stream.read(32)
    stream.seek(0)
    for signature, what in _NOT_READ.items():
        if start.startswith(signature):
            raise reading.refusal(f"is {what}")
    if start.startswith(b"PK\x03\x04"):
        return xlsx.read(stream, reading)
    if start.startswith(b"PAR1") or named_as == "parquet":
        return parquet.read_parquet(stream, reading)
    return _read_text(Text(stream, reading), named_as, reading)


def _read_text(text: Text, named_as: Format | None, reading: Reading) -> Iterator[Row | Unreadable]:
    head = _PREAMBLE.sub("", text.head, count=1)
    if named_as == "jsonl" and not _OPENS_DOCUMENT.match(head):
        return jsonl.read(text, reading)
    if named_as in {"json", "jsonl"} or _OPENS_JSON.match(head):
        reader = jsonl.read if _OBJECT_PER_LINE.match(head) else json.read
        return reader(text, reading)
    return csv.read(text, reading)
