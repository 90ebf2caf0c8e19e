"""Finding the tables that a stage has written. Every command imports this, so it is light."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.stages import MODELS
from nightschool.core.text import excerpt
from nightschool.core.workspace import Workspace

_TABLES = {
    "ingest": ("problems", "set_aside"),
    "curate": ("train", "dropped"),
    "difficulty": ("difficulty",),
    "synthesize": ("traces",),
    "prefer": ("pairs",),
    "select": ("select",),
    "search": ("choices",),
}
_ANSWERS, _DEV = "answers.parquet", "dev.parquet"
_GGUF_ANSWERS, _GGUF_DEV = "gguf.parquet", "gguf_dev.parquet"
_ANSWERED = ("dev", "test", "benchmark")
_CURATED = ("train", "dev", "gate", "test", "benchmark")


@dataclass(frozen=True)
class Table:
    stage: str
    """The stage that wrote it."""
    name: str
    path: Path


@contextmanager
def reading_outputs(stage: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # Whoever reads our output has had enough.
        raise
    except (KeyError, OSError, ValueError) as error:  # Arrow raises the last two.
        raise InputError(
            f"The outputs of {stage} cannot be read ({type(error).__name__}: {error}). If they are "
            f"damaged, `nightschool run {stage}` restores them, or makes them again."
        ) from None


def require_outputs(workspace: Workspace, stage: str) -> None:
    if not (workspace.artifacts(stage) / "manifest.json").exists():
        raise InputError(f"{stage} has no outputs yet. Make them with `nightschool run {stage}`.")


def stage_tables(workspace: Workspace, stage: str, split: str | None) -> list[Table]:
    """The stage's tables. For curate and an evaluation, `split` chooses among them."""
    kind, _, model = stage.partition("@")
    if kind == "evaluate":
        is_enabled = (workspace.artifacts(stage) / _ANSWERS).exists()
        return [answers_table(workspace, model, split)] if is_enabled else []
    names = _TABLES.get(stage, ())
    if stage == "curate" and split is not None:
        _check_split(split, _CURATED, "curate makes")
        names = (split, "dropped")
    tables = [Table(stage, name, workspace.artifacts(stage) / f"{name}.parquet") for name in names]
    return [table for table in tables if table.path.exists()]


def answers_table(workspace: Workspace, model: str, split: str | None) -> Table:
    """The answers of a stage's model, of `gguf` or of a baseline. Dev's are in a file apart."""
    if split is not None:
        _check_split(split, _ANSWERED, "a model answers")
    folder, answers, dev = "", _ANSWERS, _DEV
    if model in MODELS:
        stage = f"evaluate@{model}"
    elif model == "gguf":
        stage, answers, dev = "evaluate@quantize", _GGUF_ANSWERS, _GGUF_DEV
    elif model in (folders := _baselines(workspace)):
        stage, folder = "evaluate@base", folders[model]
    else:
        names = ", ".join([*MODELS, *other_models(workspace)])
        raise InputError(f"There is no model {excerpt(str(model))} here. Choose from {names}.")

    require_outputs(workspace, stage)
    place = workspace.artifacts(stage) / folder
    if not (place / answers).exists():
        raise InputError(
            f"{model} has no answers: it is disabled, or was not evaluated. "
            "`nightschool status` says which stages are."
        )
    if split == "dev" and not (place / dev).exists():
        raise InputError(
            f"{model} was evaluated without the dev problems. "
            f"`nightschool run {stage} --force` asks them."
        )
    return Table(stage, "answers", place / (dev if split == "dev" else answers))


def other_models(workspace: Workspace) -> list[str]:
    """The models that have answers and are no stage: the GGUF file, and the baselines."""
    has_gguf = (workspace.artifacts("evaluate@quantize") / _GGUF_ANSWERS).exists()
    return [*(["gguf"] if has_gguf else []), *_baselines(workspace)]


def _baselines(workspace: Workspace) -> dict[str, str]:
    folder = workspace.artifacts("evaluate@base")
    manifest = read_manifest(folder) if (folder / "manifest.json").exists() else {}
    return {each["name"]: each["folder"] for each in manifest.get("baselines", [])}


def _check_split(split: str, splits: tuple[str, ...], whose: str) -> None:
    if split not in splits:
        raise InputError(
            f"{excerpt(split)} is no split that {whose}. Choose from {', '.join(splits)}."
        )
