"""Resolving a model's name or stage to its files, without loading it or importing torch."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from nightschool.core.errors import InputError
from nightschool.core.hashing import FileHashes, digest
from nightschool.core.images import ImageStore
from nightschool.core.records import read_record, record_text, replace_text
from nightschool.core.workspace import Workspace
from nightschool.models import hub

REFERENCE = "reference.json"

TEXT_ONLY = ("gemma3", "qwen3_5", "qwen3_5_moe")
"""The multimodal architectures of which only the language model is loaded, trained and saved."""

VISION = {"idefics3": "llama", "qwen2_5_vl": "qwen2"}
"""The architectures that read images, each with the usual type of its language model."""

_PARTS = {".bin", ".jinja", ".json", ".model", ".safetensors", ".txt"}
_TOKENIZER_FILES = (
    "config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
)


@dataclass(frozen=True)
class Checkpoint:
    """A saved model: a local folder, or a model on the Hugging Face hub at a fixed commit."""

    location: str
    """A folder, or a name on the hub."""
    revision: str | None
    """The hub's commit. None for a folder."""
    content: str
    """A hash that is equal for equal models, wherever they are."""
    chat_template: str | None = None
    """A Jinja template that takes the place of the one in its files."""
    image_size: int | None = None
    """The `model.image_size` that takes the place of its image processor's."""
    images: ImageStore | None = field(default=None, compare=False, repr=False)
    """Where the images in its prompts are found."""

    def with_image_size(self, size: int | None) -> Self:
        return replace(self, content=digest(self.content, size), image_size=size) if size else self

    def with_images(self, store: ImageStore) -> Self:
        return replace(self, images=store)

    def takes_images(self) -> bool:
        with suppress(InputError):  # A tokenizer may be loaded from a folder that has no model.
            return self.config().get("model_type") in VISION
        return False

    def with_template(self, template: str) -> Self:
        return replace(self, content=digest(self.content, template), chat_template=template)

    def file(self, name: str) -> Path | None:
        if self.revision:
            return hub.download(self.location, self.revision, name)
        path = Path(self.location, name)
        return path if path.is_file() else None

    def config(self) -> dict[str, Any]:
        file = self.file("config.json")
        try:
            return dict(json.loads(file.read_bytes() if file else ""))
        except (TypeError, ValueError):
            raise InputError(
                f"{self.location} has no readable config.json. Save the model again."
            ) from None

    def text_config(self) -> dict[str, Any]:
        """The configuration of the model as it is loaded: see `TEXT_ONLY` and `VISION`."""
        config = self.config()
        if usual := VISION.get(config.get("model_type", "")):
            text = config | config.get("text_config", {})
            kind = text["model_type"]
            whole = ("text_config", "vision_config", "rope_scaling", "rope_parameters")
            text = {key: value for key, value in text.items() if key not in whole}
            return text | {"model_type": usual if kind.startswith(tuple(VISION)) else kind}
        if config.get("model_type") not in TEXT_ONLY:
            return config
        text = {"model_type": f"{config['model_type']}_text", **config.get("text_config", {})}
        return text | {key: config[key] for key in config.keys() & {"quantization_config"}}

    def weights(self) -> list[Path]:
        """The files of weights, downloaded if need be."""
        for name in ("model.safetensors", "pytorch_model.bin"):
            if whole := self.file(name):
                return [whole]
            if index := self.file(f"{name}.index.json"):
                names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
                shards = [shard for shard in map(self.file, names) if shard]
                if len(shards) == len(names):
                    return shards
        raise InputError(
            f"{self.location} lacks its weights (model.safetensors, or every shard of it). "
            "Name a model that was saved with `save_pretrained`."
        )

    def size(self) -> int:
        """The bytes of its weights, as stored."""
        return sum(file.stat().st_size for file in self.weights())

    def folder(self) -> Path:
        """A local folder with the configuration and the weights."""
        self.file("config.json")
        self.file("generation_config.json")
        return self.weights()[0].parent

    def fetch_tokenizer(self) -> None:
        """Download the tokenizer's files. Call this before `AutoTokenizer.from_pretrained`.

        That takes a file which the hub fails to send, such as the chat template, for one that the
        model lacks.
        """
        for name in _TOKENIZER_FILES:
            self.file(name)


def folder_checkpoint(workspace: Workspace, folder: Path) -> Checkpoint:
    file_hash = FileHashes(workspace.state)
    files = [path for path in sorted(folder.iterdir()) if path.suffix in _PARTS and path.is_file()]
    content = digest({path.name: file_hash(path) for path in files})
    return Checkpoint(str(folder), None, content, images=workspace.images)


def named_checkpoint(workspace: Workspace, name: str) -> Checkpoint:
    """The model that a setting names: a folder, or a hub model at its locked revision."""
    folder = workspace.root / os.path.expanduser(name)  # noqa: PTH111 (Path's can raise)
    if (folder / "config.json").is_file():
        return folder_checkpoint(workspace, folder)
    if folder.exists() or not hub.is_name(name):
        raise InputError(
            f"The model {name} is neither a folder with a config.json nor a hub name such as "
            "HuggingFaceTB/SmolLM2-135M-Instruct. Correct it in params.yaml."
        )
    repository = name.partition("@")[0]
    revision = hub.locked_revision(workspace.models_lock, name)
    return Checkpoint(repository, revision, digest(repository, revision), images=workspace.images)


def stage_checkpoint(workspace: Workspace, stage: str) -> Checkpoint:
    """The model that a stage made or passed on."""
    folder, template, size = workspace.model(stage), None, None
    if (folder / REFERENCE).is_file():
        reference = read_record(folder / REFERENCE)
        template, size = reference.get("chat_template"), reference.get("image_size")
        if revision := reference["revision"]:
            location, content = reference["location"], reference["content"]
            return Checkpoint(location, revision, content, template, size, workspace.images)
        # The recorded hash is only for DVC to notice changes. The folder is hashed again, since it
        # may have changed since.
        folder = workspace.root / reference["location"]
        if workspace.origin and not folder.exists():
            folder = workspace.origin / reference["location"]
    if not (folder / "config.json").is_file():
        raise InputError(f"There is no {stage} model yet. Make it with `nightschool run {stage}`.")
    found = folder_checkpoint(workspace, folder)
    return (found.with_template(template) if template else found).with_image_size(size)


def reference_text(workspace: Workspace, checkpoint: Checkpoint) -> str:
    path = Path(checkpoint.location)
    # An experiment's copy writes what its original would, so that the two share DVC's cache.
    roots = [
        each for each in (workspace.root, workspace.origin) if each and path.is_relative_to(each)
    ]
    location = path.relative_to(roots[0]).as_posix() if roots else checkpoint.location
    return record_text(
        {"location": location, "revision": checkpoint.revision, "content": checkpoint.content}
        | ({"chat_template": checkpoint.chat_template} if checkpoint.chat_template else {})
        | ({"image_size": checkpoint.image_size} if checkpoint.image_size else {})
    )


def pass_on(workspace: Workspace, stage: str, checkpoint: Checkpoint) -> None:
    """Make `checkpoint` the stage's model without copying it."""
    replace_text(workspace.model(stage) / REFERENCE, reference_text(workspace, checkpoint))
