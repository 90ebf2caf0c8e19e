"""A release as a model: a verified copy of it, with the prompt that it was promoted with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.settings import Settings
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.gate.prompts import released_prompt
from nightschool.release.registry.registry import Registry, open_store

from .read_only import read_only
from .resolved import Provenance, ResolvedModel

CHAMPION = "champion"


@contextmanager
def open_release(
    registry: Registry,
    reference: str = CHAMPION,
    root: Path | None = None,
    today: PromptSettings | None = None,
) -> Iterator[ResolvedModel]:
    """Pull `champion` or a release's id into a temporary folder. This needs no workspace.

    `root` is the folder in which the release's own tools and corpus are looked for. If they are not
    there it gets the tools of `today`, which also says whether Python may run without a sandbox.
    """
    release = release_id(registry, reference)
    with TemporaryDirectory(prefix="nightschool-") as folder:
        manifest = registry.pull(release, Path(folder))
        checkpoint = Checkpoint(folder, None, manifest["content"])
        with read_only(Workspace(root or Path(folder))) as workspace:
            model = released_model(
                workspace, reference, checkpoint, manifest, today or PromptSettings()
            )
        yield model


def registry_of(workspace: Workspace, settings: Settings) -> Registry:
    return Registry(open_store(settings.release.store, workspace.root))


def release_id(registry: Registry, reference: str) -> str:
    return registry.champion(registry.checked_ledger()) if reference == CHAMPION else reference


def released_model(
    workspace: Workspace,
    name: str,
    checkpoint: Checkpoint,
    manifest: Mapping[str, Any],
    today: PromptSettings,
) -> ResolvedModel:
    """A pulled release, with the prompt in its manifest."""
    options = manifest.get("settings", {}).get("prompt", {}).get("template_options", {})
    prompt = released_prompt(manifest, workspace, today)
    prompt = prompt.model_copy(update={"template_options": options})
    provenance = Provenance(manifest["stage"], Path(checkpoint.location, "run", "dvc.lock"))
    return ResolvedModel(name, checkpoint, prompt, manifest["id"], provenance)
