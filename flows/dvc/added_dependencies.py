"""Keeping RL's results from before formats 4 and 5, which made rl depend on select and the scorer.

Each new dependency is an empty file while its stage is disabled, and RL then does as it did without
it. So each of DVC's earlier records of rl holds with those empty files among its dependencies, and
is given them. This module uses DVC's private names, which a test exercises.
"""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dvc.stage.cache import _get_cache_hash
from ruamel.yaml import YAML

from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.records import replace_text
from nightschool.core.stages import SCORER_READY, SELECT_HASH

MD5_OF_EMPTY = hashlib.md5(b"").hexdigest()

_PIN_OF_RL = "artifacts/pin/rl.json"
_ADDED = (f"artifacts/{SELECT_HASH}", f"artifacts/{SCORER_READY}")
"""In the order in which the formats added them."""
_DAMAGED = (AttributeError, InputError, KeyError, TypeError)
"""A damaged record is left as it is, for the checks that explain or drop it."""


def carry_over(repo: Any) -> None:
    """Add the dependencies to rl's records in dvc.lock and the run cache. It may be repeated."""
    copy_entries(repo, Path(repo.stage_cache.cache_dir).glob("*/*/*"))
    lock_file = Path(repo.root_dir, "dvc.lock")
    with suppress(*_DAMAGED):
        lock = read_yaml(lock_file, keep_comments=True)
        if _add_to(lock["stages"]["rl"]):
            text = io.StringIO()
            YAML().dump(lock, text)  # With DVC's own indentation, so that the diff is small.
            replace_text(lock_file, text.getvalue())


def copy_entries(repo: Any, files: Iterable[Path]) -> None:
    """Store each earlier entry of rl among these files of the run cache under its new key too."""
    for file in [each for each in files if _PIN_OF_RL.encode() in each.read_bytes()]:
        with suppress(*_DAMAGED):
            if _add_to(entry := read_yaml(file)):
                copy = Path(repo.stage_cache._get_cache_path(_key(entry), _get_cache_hash(entry)))
                if not copy.exists():
                    text = io.StringIO()
                    YAML().dump(entry, text)
                    replace_text(copy, text.getvalue())
                    made = file.stat().st_mtime  # Of several entries, DVC takes the newest.
                    os.utime(copy, (made, made))


def earlier_keys(record: dict[str, Any]) -> Iterator[str]:
    """The run cache's keys for this record in earlier formats, if it is rl's and had any there."""
    deps = record.get("deps", [])
    for path in reversed(_ADDED) if _is_of_rl(deps) else ():
        if not any((dep["path"], dep.get("md5")) == (path, MD5_OF_EMPTY) for dep in deps):
            return
        deps = [dep for dep in deps if dep["path"] != path]
        yield _key(record | {"deps": deps})


def _add_to(record: Any) -> bool:
    """Whether the record was an earlier one of rl. DVC keeps dependencies sorted by their paths."""
    deps = record["deps"]
    lacking = set(_ADDED) - {dep["path"] for dep in deps} if _is_of_rl(deps) else ()
    for path in lacking:
        empty = {"path": path, "hash": "md5", "md5": MD5_OF_EMPTY, "size": 0}
        deps.insert(sum(dep["path"] < path for dep in deps), empty)
    return bool(lacking)


def _is_of_rl(deps: Iterable[Any]) -> bool:
    return any(dep["path"] == _PIN_OF_RL for dep in deps)


def _key(record: dict[str, Any]) -> str:
    return str(_get_cache_hash(dict(record), key=True))  # It changes the record that it is given.
