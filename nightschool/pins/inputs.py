"""What the sources hold now, so that a change to any of them makes ingest stale."""

from collections.abc import Callable
from pathlib import Path

from nightschool.config.base import is_plugin
from nightschool.config.data import HUB, DataSettings
from nightschool.config.tools import ToolSettings
from nightschool.core.hashing import FileHashes, digest
from nightschool.core.plugins import plugin_digest
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.by_grader import find_databases
from nightschool.data.sources import hub, local
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.sources.origin import Origin
from nightschool.pins import code, libraries
from nightschool.rollouts.tools.corpus_files import corpus_files


def fingerprint(root: Path, data: DataSettings, file_hash: Callable[[Path], str]) -> dict[str, str]:
    """Each file's content hash, S3 object's ETag and hub data set's commit, by its address."""
    versions = {each.address: _version(each, file_hash) for each in catalogue(root, data.sources)}
    for source in data.sources:
        if source.grader == "sql":
            for address, path in find_databases(root, source).items():
                versions[address] = _hash(address, path, file_hash)
        if is_plugin(source.grader):
            versions[source.grader] = plugin_digest(root, source.grader)
    return versions


def _version(origin: Origin, file_hash: Callable[[Path], str]) -> str:
    if not origin.readable:
        # Listed all the same, so that ingest runs and tells the user of it.
        return "skipped"
    if origin.address.startswith(HUB):
        return hub.commit(origin.settings)
    if origin.path is None:
        return origin.etag
    return _hash(origin.address, origin.path, file_hash)


def _hash(address: str, path: Path, file_hash: Callable[[Path], str]) -> str:
    try:
        return file_hash(path)
    except OSError as error:
        raise local.unreadable(address, error) from None


def tool_inputs(workspace: Workspace, tools: ToolSettings, *, called: bool) -> dict[str, str]:
    """`called` is false for a stage that only describes the tools."""
    inputs = {}
    for name in ("python", "search"):
        if getattr(tools, name):
            reached = code.reachable_code(f"nightschool.tools.{name}")
            versions = libraries.versions(reached.libraries)
            inputs[f"the tool {name}"] = digest(reached.modules, versions)[:16]
    for name in tools.own:
        inputs[f"the tool {name}"] = plugin_digest(workspace.root, name, docstrings=True)
    if tools.search and called:
        hashes = FileHashes(workspace.state)
        files = corpus_files(workspace.root, tools.search.corpus)
        inputs["the corpus"] = digest([hashes(file.path) for file in files if file.path])[:16]
    return inputs
