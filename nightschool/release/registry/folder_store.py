"""A store in a folder, which may be on a shared disk."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import IO

from filelock import FileLock

from nightschool.core.disk import sync
from nightschool.core.errors import InputError, NightschoolError, UnreachableError
from nightschool.release.registry.store import Stored


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fault = f"The store of releases cannot be used: {error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise NightschoolError(f"{fault} Its disk is full. Lower release.keep.") from None
        if error.errno in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EHOSTDOWN):
            raise UnreachableError(f"{fault} Check the disk that holds it.") from None
        raise InputError(f"{fault} Correct release.store, or its permissions.") from None


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.address = str(root)

    @_explaining_failure()
    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None

    def open(self, key: str) -> IO[bytes]:
        return (self._root / key).open("rb")

    @_explaining_failure()
    def write(self, key: str, content: IO[bytes]) -> None:
        path = self._root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            with draft.open("wb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                # After a power cut, champion.json must not name files that never reached the disk.
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        with suppress(OSError):  # Some file systems cannot sync a folder.
            sync(path.parent)

    @_explaining_failure()
    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(self._root / ".lock"):
            if self.read(key) != old:
                return False
            self.write(key, BytesIO(new))
            return True

    @_explaining_failure()
    def files(self, prefix: str = "") -> dict[str, Stored]:
        found = {}
        for path in (self._root / prefix).rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    status = path.stat()
                    stored = Stored(status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))
                    found[path.relative_to(self._root).as_posix()] = stored
        return found

    @_explaining_failure()
    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)
            with suppress(OSError):  # A folder that is not empty.
                for folder in Path(key).parents[:-1]:
                    (self._root / folder).rmdir()
