"""What goes into a release: the model's files at the top, and its provenance under run/."""

import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from nightschool.config.settings import Settings
from nightschool.config.stages.data import Source
from nightschool.core.records import record_text
from nightschool.core.workspace import GGUF
from nightschool.evaluation.report.model_card import card
from nightschool.evaluation.report.search import search_sentences
from nightschool.evaluation.report.stored import read_metrics, read_scores
from nightschool.pins.pins import differences
from nightschool.release.gate.candidate import Candidate
from nightschool.release.kept_weights import assemble_start, keeps_weights
from nightschool.release.registry import records
from nightschool.release.registry.download import DECISION, START
from nightschool.rollouts.search.plan import PLAN, RELEASED_SCORER, SearchPlan

UNPINNED = {"runtime", "release", "nightly"}
"""The sections of the settings that a release's manifest leaves out."""


def assemble(
    candidate: Candidate, release: str, decision: Mapping[str, Any]
) -> tuple[dict[str, Path | bytes], dict[str, Any]]:
    """The release's files by their paths within it, and the fields of its manifest."""
    workspace, model = candidate.workspace, Path(candidate.checkpoint.location)
    scores = read_scores(workspace)
    files: dict[str, Path | bytes] = {
        **_files_in(model),
        **{f"{RELEASED_SCORER}/{name}": path for name, path in _scorer_files(candidate).items()},
        "README.md": model_card(release, candidate, decision).encode(),
        DECISION: records.encode(decision),
        "run/params.yaml": candidate.params,
        "run/versions.json": record_text(_versions()).encode(),
    }
    # dvc.yaml is left out: if the release is stored within a workspace, DVC would run its stages.
    for path in (
        *(workspace.reports / name for name in ("report.html", "metrics.json")),
        *(workspace.root / name for name in ("dvc.lock", "models.lock")),
    ):
        if path.is_file():
            files[f"run/{path.name}"] = path
    gguf = {"gate": decision["models"].get("candidate_gguf"), "test": scores.get("gguf")}
    about = {
        "created": decision["at"],
        "why": decision["why"],
        "stage": candidate.stage,
        "content": candidate.checkpoint.content,
        "system": candidate.settings.prompt.system,
        "gate": decision["models"]["candidate"],
        "test": scores[candidate.stage],
        "gguf": gguf if candidate.gguf else None,
        **_origins(candidate),
    }
    if keeps_weights(candidate.settings):
        kept, about[START] = assemble_start(candidate)
        files |= kept
    return files, about


def _files_in(folder: Path) -> dict[str, Path]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _scorer_files(candidate: Candidate) -> dict[str, Path]:
    """The scorer, with the plan of its search if that was chosen for the model that is released."""
    if not candidate.has_scorer:
        return {}
    workspace = candidate.workspace
    files, plan = _files_in(workspace.model("scorer")), workspace.artifacts("search") / PLAN
    if plan.is_file() and SearchPlan.read(plan).model == candidate.checkpoint.content:
        files[PLAN] = plan
    return files


def changes(champion: Mapping[str, Any], candidate: Candidate) -> list[dict[str, Any]]:
    """How the candidate's data and settings differ from those in the champion's manifest."""
    now = _origins(candidate)
    then = {part: champion.get(part) for part in now}
    if isinstance(then["settings"], dict):
        then["settings"] = completed(
            then["settings"], Settings().model_dump(mode="json", exclude=UNPINNED)
        )
    return [{"key": key, "from": old, "to": new} for key, old, new in differences(then, now)]


def gguf_hash(manifest: Mapping[str, Any]) -> str | None:
    """The SHA-256 of a release's GGUF file, or None if it has none."""
    checksum: str | None = manifest["files"].get(GGUF, {}).get("sha256")
    return checksum


def completed(settings: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier release's settings, in which those that it did not know have their defaults."""
    nested: dict[str, Any] = {
        key: completed(value, defaults[key])
        for key, value in settings.items()
        if isinstance(value, dict) and isinstance(defaults.get(key), dict)
    }
    if isinstance(sources := settings.get("sources"), list):
        blank = Source(path="-").model_dump(mode="json")
        nested["sources"] = [completed(each, blank) for each in sources]
    return {**defaults, **settings, **nested}


def _origins(candidate: Candidate) -> dict[str, Any]:
    settings = candidate.settings.model_dump(mode="json", exclude=UNPINNED)
    return {"data": candidate.data, "settings": settings}


def _versions() -> dict[str, Any]:
    installed = (each.metadata for each in metadata.distributions())  # Each access reads a file.
    packages = {each["Name"]: each["Version"] for each in installed if "Name" in each}
    return {"python": platform.python_version(), "packages": dict(sorted(packages.items()))}


def model_card(release: str, candidate: Candidate, decision: Mapping[str, Any]) -> str:
    metrics = read_metrics(candidate.workspace)
    text = card(
        candidate.workspace, candidate.settings, candidate.stage, metrics, release, decision["why"]
    )
    if PLAN in _scorer_files(candidate):
        text += f"\n`{RELEASED_SCORER}/` holds a scorer. {' '.join(search_sentences(metrics))}\n"
    return f"{text}\n`run/` holds the report, the settings and the gate's decision.\n"
