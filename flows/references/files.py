"""A model folder or a GGUF file, with the prompt that a manifest beside it records."""

from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from nightschool.config.general import PromptSettings
from nightschool.config.settings import Settings, parse_settings
from nightschool.core.records import read_manifest, read_record
from nightschool.core.stages import MODELS
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint, folder_checkpoint
from nightschool.release.gate.prompts import released_prompt
from nightschool.release.registry.download import DECISION, MANIFEST
from nightschool.rollouts.policy import GgufFile

from .releases import released_model
from .resolved import Provenance, ResolvedModel


def with_own_prompt(
    workspace: Workspace, name: str, checkpoint: Checkpoint, today: PromptSettings
) -> ResolvedModel:
    """The model with the prompt of the release or the stage whose folder it is, or else `today`."""
    folder = Path(checkpoint.location)
    if checkpoint.revision:
        return ResolvedModel(name, checkpoint, today)
    if (folder / DECISION).is_file() and (folder / MANIFEST).is_file():
        manifest = read_record(folder / MANIFEST, "Pull the release again.")
        return released_model(workspace, name, checkpoint, manifest, today)
    outputs = folder.parent
    if folder.name == "model" and outputs.name in MODELS and (outputs / MANIFEST).is_file():
        pinned = read_manifest(outputs).get("pin", {}).get("settings", {})
        prompt = parse_settings({"prompt": pinned.get("prompt")}, str(outputs / MANIFEST)).prompt
        # The model was saved with its template, whose source may have changed since.
        prompt = prompt.model_copy(update={"chat_template": None})
        provenance = Provenance(outputs.name, outputs.parent.parent / "dvc.lock")
        prompt = with_usable_tools(prompt, workspace, today)
        return ResolvedModel(name, checkpoint, prompt, provenance=provenance)
    return ResolvedModel(name, checkpoint, today)


def with_usable_tools(
    prompt: PromptSettings, workspace: Workspace, today: PromptSettings
) -> PromptSettings:
    """An earlier prompt, whose tools are treated as a release's are: see `open_release`."""
    manifest = {"system": prompt.system, "settings": {"prompt": prompt.model_dump(mode="json")}}
    return prompt.model_copy(update={"tools": released_prompt(manifest, workspace, today).tools})


def gguf_model(workspace: Workspace, settings: Settings, name: str, file: Path) -> ResolvedModel:
    """A GGUF file, with the tokenizer of the model folder that holds it, or else with its own."""
    folder = file.parent
    if not all((folder / each).is_file() for each in ("config.json", "tokenizer_config.json")):
        from nightschool.compression.gguf.tokenizer import unpack_tokenizer  # Slow to import.

        unpack_tokenizer(file, folder := Path(mkdtemp(dir=workspace.scratch())))
    source = folder_checkpoint(workspace, folder)
    resolved = with_own_prompt(workspace, name, source, settings.prompt)
    return replace(resolved, model=GgufFile(file, source, (), settings.evaluate.max_tokens))
