"""Finding the files of the search tool's corpus."""

from os.path import expanduser
from pathlib import Path

from nightschool.config.stages.data import Columns, Source
from nightschool.core.errors import InputError
from nightschool.data.sources import local
from nightschool.data.sources.origin import KINDS_READ, Origin, is_glob

PROSE = (".txt", ".md")


def is_prose(origin: Origin) -> bool:
    return origin.address.lower().endswith(PROSE)


def corpus_files(root: Path, corpus: str) -> list[Origin]:
    found = []
    if is_glob(corpus) or (root / expanduser(corpus)).exists():  # noqa: PTH111
        # The readers locate a table's header by its question column, so `text` is named as that.
        source = Source(path=corpus, unlabelled=True, columns=Columns(question="text"))
        found = local.find(root, source)
    if readable := [origin for origin in found if origin.readable or is_prose(origin)]:
        return readable
    raise InputError(
        f"There is nothing to search at {corpus}. Put {' or '.join(PROSE)} files there, or "
        f"{KINDS_READ}, or correct prompt.tools.search.corpus."
    )
