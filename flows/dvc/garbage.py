"""What DVC's cache holds of our stages' earlier runs.

`dvc gc --workspace` would also take the older versions of whatever else the user tracks with DVC,
and leave the run cache pointing at nothing.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace

from .integrity import is_intact
from .repo import check_graph, repository


def earlier_runs(workspace: Workspace) -> list[Path]:
    """The cached files and run-cache entries of earlier runs. None if the cache may be shared."""
    with repository(workspace) as repo:
        check_graph(repo, workspace)
        objects, runs = Path(repo.cache.local.path), Path(repo.stage_cache.cache_dir)
        current = {out.hash_info.value for out in repo.index.outs if out.hash_info}
    if not objects.resolve().is_relative_to(workspace.root.resolve()):
        return []

    entries, wanted, unwanted = [], set(current), set()
    for path in runs.glob("*/*/*"):
        with suppress(AttributeError, InputError, KeyError, TypeError):
            entry = read_yaml(path)
            outputs = {out["md5"] for out in entry["outs"]}
            if str(entry["cmd"]).startswith("nightschool-stage ") and not outputs <= current:
                entries.append(path)
                unwanted |= outputs
            else:
                wanted |= outputs
    files = _files(objects, unwanted) - _files(objects, wanted)
    # A folder's listing goes last, so that a `gc` cut short loses track of nothing.
    listings_last = sorted(filter(Path.exists, files), key=lambda path: path.suffix == ".dir")
    return [*listings_last, *entries]


def _files(objects: Path, hashes: Iterable[str]) -> set[Path]:
    files = {objects / md5[:2] / md5[2:] for md5 in hashes}
    for listing in [path for path in files if path.suffix == ".dir" and path.exists()]:
        if is_intact(listing):
            files |= _files(objects, [item["md5"] for item in json.loads(listing.read_bytes())])
    return files
