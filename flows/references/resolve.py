"""Telling what kind of model a reference names, and opening it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from nightschool.config.endpoint import ServedModel
from nightschool.config.judge import require_url
from nightschool.config.settings import Settings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.stages import MODELS
from nightschool.core.workspace import Workspace
from nightschool.models import hub
from nightschool.models.base_model import base_checkpoint
from nightschool.models.checkpoint import (
    REFERENCE,
    folder_checkpoint,
    named_checkpoint,
    stage_checkpoint,
)
from nightschool.release.registry.ledger import RELEASE_ID

from .files import gguf_model, with_own_prompt
from .read_only import read_only
from .releases import CHAMPION, open_release, registry_of, release_id
from .resolved import ResolvedModel

SERVED = "served:"

Kind = Literal["stage", "release", "served", "folder", "gguf", "experiment", "hub"]

_FORMS = (
    f"Name a stage ({', '.join(MODELS)}), {CHAMPION}, a release's id, EXPERIMENT:STAGE, a folder, "
    f"a GGUF file, owner/name on the hub, or {SERVED}NAME."
)


@contextmanager
def open_reference(
    workspace: Workspace, settings: Settings, reference: str, cwd: Path | None = None
) -> Iterator[ResolvedModel]:
    """Open any model reference. Copies of releases and experiments last until the context ends.

    A relative path is looked for in `cwd`, if that is given, and then in the workspace. Nothing in
    the workspace is written.
    """
    path = _path(workspace, reference, cwd)
    kind = _kind(workspace, settings, reference, path)
    if kind in ("stage", "release") and _is_another_model(workspace, settings, path):
        say(f"warning: {reference} means the {kind}. For the folder, write ./{reference}.")
    if kind == "release":
        registry = registry_of(workspace, settings)
        with open_release(registry, reference, workspace.root, settings.prompt) as release:
            yield release
    else:
        with read_only(workspace) as view:
            yield _resolve(view, settings, reference, kind, path)


def check_reference(
    workspace: Workspace, settings: Settings, reference: str, cwd: Path | None = None
) -> None:
    """Raise the errors of `open_reference` that can be found without copying a model."""
    path = _path(workspace, reference, cwd)
    kind = _kind(workspace, settings, reference, path)
    if kind == "release":
        registry = registry_of(workspace, settings)
        registry.manifest(release_id(registry, reference))
    elif kind == "experiment":
        from .experiments import recorded_run  # Imported late, because it imports DVC.

        with read_only(workspace) as view:
            recorded_run(view, reference)
    elif kind in ("stage", "served", "hub"):
        with read_only(workspace) as view:
            _resolve(view, settings, reference, kind, path)


def last_made(workspace: Workspace) -> str:
    """The last stage that has a model, which is the one to use where none is named."""
    made = [name for name in MODELS[1:] if workspace.model(name).is_dir()]
    if not made:
        raise InputError(
            "No model has been trained yet. Run `nightschool run`, or name base as the model."
        )
    return made[-1]


def _kind(workspace: Workspace, settings: Settings, reference: str, path: Path) -> Kind:
    if reference in MODELS:
        return "stage"
    if reference == CHAMPION or RELEASE_ID.fullmatch(reference):
        return "release"
    if reference.startswith(SERVED):
        return "served"
    served = [each.model for each in _served_models(settings)]
    exists = bool(reference) and os.path.exists(path)  # noqa: PTH110 (Path's can raise)
    if reference in served:
        if exists:
            raise InputError(
                f"{reference} is both a served model and a path. Write {SERVED}{reference} or "
                f"./{reference}."
            )
        return "served"
    if exists:
        return _kind_of_path(reference, path)
    revision, colon, stage = reference.rpartition(":")
    if revision and stage in MODELS:
        return "experiment"
    # A bare word is more likely a mistyped stage, and models/x a mistyped path, than a hub name.
    slash = "/" in reference
    is_owned = slash and not reference.endswith(".gguf") and not os.path.isdir(path.parent)  # noqa: PTH112
    if hub.is_name(reference) and (is_owned or reference == settings.model.name):
        return "hub"
    if slash and not colon:
        raise InputError(f"There is no folder or file {reference}. {_FORMS}")
    known = [f"{revision}:{each}" for each in MODELS] if revision else [*MODELS, CHAMPION, *served]
    close = get_close_matches(reference, known, n=1)
    guess = f" Did you mean {close[0]}?" if close else ""
    raise InputError(f"{reference or 'An empty name'} has no model.{guess} {_FORMS}")


def _kind_of_path(reference: str, path: Path) -> Kind:
    if (path / "config.json").is_file():
        return "folder"
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return "gguf"
        raise InputError(f"{reference} is not a GGUF file. Name one, or a model's folder.")
    if (path / REFERENCE).is_file():
        raise InputError(
            f"{reference} only refers to another model. Name its stage, {path.parent.name}."
        )
    raise InputError(
        f"The folder {reference} has no config.json. Name a model that was saved with "
        "`save_pretrained`, or a GGUF file."
    )


def _resolve(
    workspace: Workspace, settings: Settings, reference: str, kind: Kind, path: Path
) -> ResolvedModel:
    if kind == "served":
        return ResolvedModel(reference, _served(settings, reference), settings.prompt)
    if kind == "gguf":
        return gguf_model(workspace, settings, reference, path)
    if kind == "experiment":
        from .experiments import experiment_model  # Imported late, because it imports DVC.

        return experiment_model(workspace, settings, reference)
    if kind == "hub":
        return ResolvedModel(reference, named_checkpoint(workspace, reference), settings.prompt)
    if reference == "base":
        return ResolvedModel(reference, base_checkpoint(workspace, settings), settings.prompt)
    if kind == "folder":
        return with_own_prompt(
            workspace, reference, folder_checkpoint(workspace, path), settings.prompt
        )
    checkpoint = stage_checkpoint(workspace, reference)
    if not Path(checkpoint.location).is_relative_to(workspace.artifacts("")):
        # The model that training starts from was passed on, and is asked as `base` is.
        return ResolvedModel(reference, checkpoint, settings.prompt)
    return with_own_prompt(workspace, reference, checkpoint, settings.prompt)


def _path(workspace: Workspace, reference: str, cwd: Path | None) -> Path:
    name = os.path.expanduser(reference)  # noqa: PTH111 (Path's can raise)
    return cwd / name if cwd and os.path.exists(cwd / name) else workspace.root / name  # noqa: PTH110


def _is_another_model(workspace: Workspace, settings: Settings, path: Path) -> bool:
    return (path / "config.json").is_file() and path != workspace.root / settings.model.name


def _served(settings: Settings, reference: str) -> ServedModel:
    """The served model, with the `revision` and `extra` that the settings give it, if they do."""
    if not (name := reference.removeprefix(SERVED).strip()):
        raise InputError(f"Write the model's name after {SERVED}, as its server knows it.")
    # A baseline comes first, since it is evaluated with the fields that it has there.
    known = [*_served_models(settings.evaluate), *_served_models(settings)]
    served = next((each for each in known if each.model == name), ServedModel(model=name))
    require_url("model", served, settings.runtime.endpoint)
    return served


def _served_models(value: object) -> Iterator[ServedModel]:
    """Every served model in a section of the settings, however deep."""
    if isinstance(value, ServedModel):
        yield value
    elif isinstance(value, BaseModel | list):
        for each in value if isinstance(value, list) else dict(value).values():
            yield from _served_models(each)
