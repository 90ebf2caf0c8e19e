"""The samples that each stage of a rehearsal drew, read from the rehearsal's own sample cache."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import Settings
from nightschool.core.hashing import digest
from nightschool.core.workspace import Workspace
from nightschool.engines.sample_file import SampleFile
from nightschool.models.checkpoint import named_checkpoint
from nightschool.types.sampling import Sample


@dataclass(frozen=True)
class Drawn:
    own: list[Sample] = field(default_factory=list)
    judges: list[Sample] = field(default_factory=list)


class SampleLog:
    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._folder = workspace.samples
        self._judges = tuple(_start_of_name(workspace, each) for each in settings.data.judges())
        self._read: dict[Path, int] = {}

    def news(self, generated: int) -> Drawn:
        """The samples since the last call, of which the stage says that `generated` are its own."""
        own: list[Sample] = []
        judges: list[Sample] = []
        for path in sorted(self._folder.rglob("*.sqlite")):
            if re.search(r"\.v\d+$", path.stem):
                (judges if path.name.startswith(self._judges) else own).extend(self._unread(path))
        # A teacher that is also the judge has one file for both, in which it answers first.
        shared = max(0, generated - len(own)) if not own else 0
        return Drawn(own + judges[:shared], judges[shared:])

    def _unread(self, path: Path) -> list[Sample]:
        with closing(sqlite3.connect(path)) as database:
            keys = [key for (key,) in database.execute("SELECT key FROM samples ORDER BY rowid")]
        start, self._read[path] = self._read.get(path, 0), len(keys)
        with closing(SampleFile(path)) as file:
            return [*filter(None, map(file.get, keys[start:]))]


def _start_of_name(workspace: Workspace, model: str | ServedModel) -> str:
    if isinstance(model, ServedModel):
        return digest(model.model, model.revision, model.extra)[:24]
    return named_checkpoint(workspace, model).content[:24]
