"""Unpacking gzip files, and the limits on a file's unpacked size."""

import gzip
import io
import zlib
from typing import IO

from nightschool.data.formats.rows import Reading

MEGABYTE = 1_000_000
_ANY_RATIO_UP_TO = 16 * MEGABYTE


def is_gzipped(stream: IO[bytes]) -> bool:
    """Whether the content is gzip. The name cannot tell, as browsers unpack a file and keep it."""
    start = stream.read(2)
    stream.seek(0)
    return start == b"\x1f\x8b"


def gunzip(stream: IO[bytes], target: IO[bytes], reading: Reading) -> None:
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as unpacked:
            while block := unpacked.read(MEGABYTE):
                target.write(block)
                check_growth(target.tell(), stream.tell(), reading)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise reading.refusal("is a damaged or unfinished gzip file. Copy it again.") from None


def size_of(stream: IO[bytes]) -> int:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return size


def check_growth(unpacked: int, packed: int, reading: Reading) -> None:
    check_size(unpacked, reading)
    ratio = reading.limits.packing_ratio
    if unpacked > max(_ANY_RATIO_UP_TO, packed * ratio):
        raise reading.refusal(
            f"unpacks to more than {ratio} times its size, which real problems seldom do. "
            "If the file is sound, raise data.limits.packing_ratio."
        )


def check_size(unpacked: int, reading: Reading) -> None:
    megabytes = reading.limits.unpacked_megabytes
    if unpacked > megabytes * MEGABYTE:
        raise reading.refusal(
            f"unpacks to more than {megabytes:,} MB. "
            "Split it, or raise data.limits.unpacked_megabytes."
        )
