"""What a release keeps for a warm start: its unquantized weights, and what it was trained on.

They lie under start/ in the release. The manifest lists them apart from its `files`, so that
neither `pull` nor the gate downloads them.
"""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.hashing import file_hash
from nightschool.core.stages import lineage
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.preferences import read_preferences
from nightschool.data.tables import problem_row, stream_rows, write_rows
from nightschool.data.training_set import TRAINED_PROBLEMS, learnt_versions, problem_version
from nightschool.evaluation.report.lineage import pinned_start
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.models.warm_start import POLICY, STUDENT, TRAINED, Start
from nightschool.pins.start import foundation
from nightschool.release.gate.candidate import Candidate
from nightschool.release.registry.download import START, copy_files
from nightschool.release.registry.store import Store
from nightschool.types.problem import Problem


def keeps_weights(settings: Settings) -> bool:
    return settings.release.keep_weights or settings.model.start == "champion"


def kept_stages(candidate: Candidate) -> dict[str, str]:
    """By role, the stages whose models the release keeps."""
    if not keeps_weights(candidate.settings):
        return {}
    policy = "merge" if "merge" in lineage(candidate.stage) else candidate.stage
    return {POLICY: policy} | ({STUDENT: "distill"} if candidate.settings.distill.enabled else {})


def assemble_start(candidate: Candidate) -> tuple[dict[str, Path], dict[str, Any]]:
    """The files to keep, by their paths within the release, and the manifest's `start`."""
    workspace = candidate.workspace
    start, table = pinned_start(workspace, "sft"), workspace.scratch() / TRAINED
    write_rows(table, _trained(candidate, start), TRAINED_PROBLEMS)
    files = {f"{START}/{TRAINED}": table}
    about: dict[str, Any] = {
        "trained": file_hash(table),
        "ancestors": [*start.ancestors, start.release] if start else [],
        "foundation": foundation(workspace, candidate.settings),
    }
    for role, stage in kept_stages(candidate).items():
        model = stage_checkpoint(workspace, stage)
        if model.content == candidate.base.content:  # No stage before distillation trained.
            continue
        about[role] = model.content
        if model.content != candidate.checkpoint.content:  # Or else they are the release's own.
            kept = filter(Path.is_file, sorted(Path(model.location).iterdir()))
            files |= {f"{START}/{role}/{path.name}": path for path in kept}
    return files, about


def start_of(manifest: Mapping[str, Any]) -> Start | None:
    """The release as something to go on from, or None if it has not kept what that needs."""
    if not (kept := manifest.get(START)):
        return None
    models = kept.get(POLICY), kept.get(STUDENT)
    return Start(manifest["id"], kept["trained"], *models, tuple(kept["ancestors"]))


def fetch(store: Store, manifest: Mapping[str, Any], workspace: Workspace, *, whole: bool) -> None:
    """Copy the release's table of problems into the workspace, and with `whole` its weights too.

    What is there already and intact is not downloaded again.
    """
    start = start_of(manifest)
    assert start
    roles = [role for role in (POLICY, STUDENT) if whole and getattr(start, role)]
    for part in (TRAINED, *roles):
        try:
            start.trained_table(workspace) if part == TRAINED else start.checkpoint(workspace, part)
        except InputError:
            _download(store, manifest, part, workspace.starts / start.release)


def _download(store: Store, manifest: Mapping[str, Any], part: str, folder: Path) -> None:
    kept = manifest[START]["files"]
    names = {name: name.removeprefix(f"{START}/") for name in kept if name.split("/")[1] == part}
    if not names:
        kept = manifest["files"]
        names = {name: f"{part}/{name}" for name in kept if "/" not in name}
    shutil.rmtree(folder / part, ignore_errors=True)
    copy_files(store, manifest["id"], kept, {name: folder / to for name, to in names.items()})


def _trained(candidate: Candidate, start: Start | None) -> Iterator[dict[str, Any]]:
    """The candidate's training problems, and then the others that earlier releases had."""
    workspace, prefer = candidate.workspace, candidate.settings.prefer
    pairs = (
        read_preferences(workspace.root, prefer.pairs) if prefer.enabled and prefer.pairs else []
    )
    asked = (problem_row(Problem(pair.question, "", history=pair.history)) for pair in pairs)
    seen, ids = set(), set()
    for rows in (stream_rows(workspace.split("train")), asked):
        for row in rows:
            if (version := problem_version(row)) not in seen:
                seen.add(version)
                ids.add(row["id"])
                yield row | {"solution": None, "version": version, "learnt": True}
    if champion := pinned_start(workspace, "curate"):
        inherited = learnt_versions(start.trained_table(workspace)) if start else set()
        for row in stream_rows(champion.trained_table(workspace)):
            if row["version"] not in seen:
                # An answer that has been replaced counts as new if it comes back.
                yield row | {"learnt": row["version"] in inherited and row["id"] not in ids}
