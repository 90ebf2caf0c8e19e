"""A release as a model: a verified copy of it, with the prompt that it was promoted with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.gate.prompts import released_prompt
from nightschool.release.registry.registry import Registry

from .read_only import read_only
from .resolved import ResolvedModel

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
        with read_only(Workspace(root or Path(folder))) as workspace:
            prompt = release_prompt(manifest, workspace, today or PromptSettings())
        yield ResolvedModel(
            reference, Checkpoint(folder, None, manifest["content"]), prompt, release
        )


def release_id(registry: Registry, reference: str) -> str:
    return registry.champion(registry.checked_ledger()) if reference == CHAMPION else reference


def release_prompt(
    manifest: Mapping[str, Any], workspace: Workspace, today: PromptSettings
) -> PromptSettings:
    """The prompt in a release's manifest, with its template options."""
    options = manifest.get("settings", {}).get("prompt", {}).get("template_options", {})
    prompt = released_prompt(manifest, workspace, today)
    return prompt.model_copy(update={"template_options": options})
