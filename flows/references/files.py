"""A model folder or a GGUF file, with the prompt that a manifest beside it records."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.settings import Settings, parse_settings
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest, read_record
from nightschool.core.stages import MODELS
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint, folder_checkpoint
from nightschool.release.registry.download import DECISION, MANIFEST
from nightschool.rollouts.policy import GgufFile

from .releases import release_prompt
from .resolved import ResolvedModel


def with_own_prompt(
    workspace: Workspace, name: str, checkpoint: Checkpoint, today: PromptSettings
) -> ResolvedModel:
    """The model with the prompt of the release or the stage whose folder it is, or else `today`."""
    folder = Path(checkpoint.location)
    if checkpoint.revision:
        return ResolvedModel(name, checkpoint, today)
    if (folder / DECISION).is_file() and (folder / MANIFEST).is_file():
        manifest = read_record(folder / MANIFEST, "Pull the release again.")
        prompt = release_prompt(manifest, workspace, today)
        return ResolvedModel(name, checkpoint, prompt, manifest["id"])
    if folder.name == "model" and folder.parent.name in MODELS:
        with suppress(FileNotFoundError):
            pinned = read_manifest(folder.parent).get("pin", {}).get("settings", {})
            prompt = earlier_prompt(pinned.get("prompt", {}), workspace, today)
            return ResolvedModel(name, checkpoint, prompt)
    return ResolvedModel(name, checkpoint, today)


def earlier_prompt(
    section: Mapping[str, Any], workspace: Workspace, today: PromptSettings
) -> PromptSettings:
    """A stored `prompt` section. As for a release, only `today` can turn the sandbox off."""
    then = parse_settings({"prompt": section}, "The model's manifest").prompt
    manifest = {"system": then.system, "settings": {"prompt": then.model_dump(mode="json")}}
    prompt = release_prompt(manifest, workspace, today)
    return prompt.model_copy(update={"max_tokens": then.max_tokens})


def gguf_model(workspace: Workspace, settings: Settings, name: str, file: Path) -> ResolvedModel:
    """A GGUF file, with the tokenizer of the model folder that holds it, or else with its own."""
    folder = file.parent
    if not all((folder / each).is_file() for each in ("config.json", "tokenizer_config.json")):
        folder = _unpack_tokenizer(file, Path(mkdtemp(dir=workspace.scratch())))
    source = folder_checkpoint(workspace, folder)
    resolved = with_own_prompt(workspace, name, source, settings.prompt)
    return replace(resolved, model=GgufFile(file, source, (), settings.evaluate.max_tokens))


def _unpack_tokenizer(file: Path, folder: Path) -> Path:
    """Save the file's configuration and tokenizer in `folder`, as transformers would have them."""
    from transformers import AutoConfig, AutoTokenizer  # Imported late, because it imports torch.

    try:
        for part in (AutoConfig, AutoTokenizer):
            part.from_pretrained(file.parent, gguf_file=file.name).save_pretrained(folder)
    except Exception as error:  # Libraries raise all kinds of error on a file they cannot read.
        raise InputError(
            f"The tokenizer in {file} cannot be read: {error}. Put the file in a folder with the "
            "config.json and the tokenizer's files of the model that it was made from."
        ) from error
    return folder
