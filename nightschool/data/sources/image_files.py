"""The image files that a source's rows may name, and a hash that shows when one has changed."""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from nightschool.core.hashing import SETTLE_SECONDS, digest, file_hash, read_memo, write_memo
from nightschool.core.images import SUFFIXES
from nightschool.data.sources.origin import Origin


def image_folders(origin: Origin) -> tuple[Path, Path] | None:
    """Where a table's paths start, and the folder that they may not leave. A remote has neither."""
    if named := origin.settings.images.folder:
        folder = (origin.root / os.path.expanduser(named)).resolve()  # noqa: PTH111
        return folder, folder
    if not origin.path:
        return None
    start = origin.path.parent.resolve()
    source = (origin.folder or start).resolve()
    return start, source if start.is_relative_to(source) else start


def is_image_file(relative: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in relative.parts)
    return relative.suffix.lower() in SUFFIXES and not is_hidden


def images_digest(origins: Iterable[Origin], state: Path) -> str:
    """A hash of every image file in the tables' folders, so that no table need be read for it."""
    memo = state / "image_hashes.json"
    known, kept, hashes = read_memo(memo), {}, {}
    tables = (image_folders(origin) for origin in origins if origin.readable)
    for number, folder in enumerate(dict.fromkeys(bound for _, bound in filter(None, tables))):
        for path in _image_files(folder):
            status = path.stat()
            stamp = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            content = known.get(stamp) or file_hash(path)
            hashes[f"{number}/{path.relative_to(folder).as_posix()}"] = content
            if time.time() - status.st_ctime > SETTLE_SECONDS:
                kept[stamp] = content
    if kept != known:
        write_memo(memo, kept)
    return digest(hashes)[:16]


def _image_files(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top, followlinks=True):
        here = Path(folder).resolve()
        # A link to a folder above would be followed for ever.
        loops = {each for each in inner if here.is_relative_to((here / each).resolve())}
        inner[:] = [each for each in inner if not each.startswith(".") and each not in loops]
        paths = (Path(folder, name) for name in names if is_image_file(Path(name)))
        yield from (path for path in paths if path.is_file() and os.access(path, os.R_OK))
