"""A file or data set to read, and the rules for which files in a folder count as data."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nightschool.config.stages.data import Format, Source
from nightschool.core.images import ImageStore

FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
}
KINDS_READ = "JSON Lines, JSON, CSV, TSV, xlsx or Parquet"

_PAPERWORK = {"readme", "license", "licence", "notice", "thumbs", "desktop", "_success"}


@dataclass(frozen=True)
class Origin:
    """A file, an S3 object, or one split of a hub data set."""

    address: str
    """The path or URL as the settings spell it, so that it is the same on another machine."""
    settings: Source
    named: bool
    """Whether `data.sources` names it directly, and not through a folder, a glob or a prefix."""
    path: Path | None = None
    etag: str = ""
    source: str = ""
    """The name of its source. The catalogue sets it, once it knows which names would clash."""
    root: Path = Path()
    """The folder from which relative paths in its settings start."""
    folder: Path | None = None
    """The source's folder, if it names one."""
    images: ImageStore | None = None
    """Where its rows' images are put. Without a store, rows that have any are set aside."""

    @property
    def format(self) -> Format | None:
        return self.settings.format or FORMATS.get(unzipped(self.address).suffix.lower())

    @property
    def readable(self) -> bool:
        return self.named or self.format is not None


def unzipped(address: str) -> PurePosixPath:
    path = PurePosixPath(address)
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def is_clutter(name: str) -> bool:
    """Whether a file or folder is no data: hidden, a lock file, a README and the like."""
    path = PurePosixPath(name.lower())
    return (
        name.startswith((".", "~$", "__MACOSX"))
        or path.suffix == ".dvc"
        or (path.stem in _PAPERWORK and path.suffix in {"", ".md", ".txt", ".db", ".ini"})
    )


def is_glob(path: str) -> bool:
    return any(mark in path for mark in "*?[")
