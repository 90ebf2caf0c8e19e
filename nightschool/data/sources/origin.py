"""One thing to read, and which files count as such."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nightschool.config.data import Format, Source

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
    """As the settings spell it, so that it is the same on a second machine."""
    settings: Source
    named: bool
    """Whether its entry names it alone, and not a folder, a glob or a prefix that holds it."""
    path: Path | None = None
    etag: str = ""
    source: str = ""
    """The name of its source, which the catalogue gives once it knows all the others."""
    root: Path = Path()
    """Where the relative paths in its settings start."""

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
    """Whether a file or folder is one that people and programs leave beside their data."""
    path = PurePosixPath(name.lower())
    return (
        name.startswith((".", "~$", "__MACOSX"))
        or path.suffix == ".dvc"
        or (path.stem in _PAPERWORK and path.suffix in {"", ".md", ".txt", ".db", ".ini"})
    )


def is_glob(path: str) -> bool:
    return any(mark in path for mark in "*?[")
