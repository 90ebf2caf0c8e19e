"""The base model: `model.name`, with the chat template that `prompt.chat_template` names.

The template is part of the model from here on. So whatever loads the base model renders and stops
alike, and whatever is saved from it keeps the template. Teachers and judges keep their own.
"""

import json
import os
from pathlib import Path

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.hashing import read_memo, write_memo
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import VISION, Checkpoint, named_checkpoint

_JINJA = (".jinja", ".jinja2", ".j2")


def base_checkpoint(workspace: Workspace, settings: Settings) -> Checkpoint:
    base, name = named_checkpoint(workspace, settings.model.name), settings.prompt.chat_template
    base = base.with_template(_named_template(workspace, name)) if name else base
    return base.with_image_size(settings.model.image_size)


def reads_images(workspace: Workspace, settings: Settings) -> bool:
    """Whether the base model does. It is remembered, since every `status` asks."""
    base, memo = named_checkpoint(workspace, settings.model.name), workspace.state / "vision.json"
    if base.content not in (known := read_memo(memo)):
        try:
            known = {base.content: base.config().get("model_type") in VISION}
        except NightschoolError:  # Offline, perhaps. The first stage to load it will say so.
            return False
        write_memo(memo, known)
    return bool(known[base.content])


def template_model(settings: Settings) -> str | None:
    """The model that `prompt.chat_template` names, if it names no file."""
    name = settings.prompt.chat_template
    return None if name is None or name.endswith(_JINJA) else name


def _named_template(workspace: Workspace, name: str) -> str:
    try:
        if name.endswith(_JINJA):
            file = workspace.root / os.path.expanduser(name)  # noqa: PTH111 (Path's can raise)
            template = _text(file)
        else:
            template = _own_template(named_checkpoint(workspace, name))
    except InputError as error:
        raise InputError(
            f"prompt.chat_template must name a .jinja file or a model. {error}"
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(
            f"prompt.chat_template names {name}, which cannot be read: {error}. Correct the path, "
            "which starts from the workspace, or save the file as UTF-8."
        ) from error
    if not template.strip():
        raise InputError(
            f"prompt.chat_template names {name}, which holds no chat template. Name a .jinja file "
            "that holds one, or an instruction-tuned model of the base model's family."
        )
    return template


def _own_template(model: Checkpoint) -> str:
    """A model's default template, from its own file or from where older models keep it."""
    if file := model.file("chat_template.jinja"):
        return _text(file)
    file = model.file("tokenizer_config.json")
    found = json.loads(_text(file)).get("chat_template") if file else None
    if isinstance(found, list):
        found = {each["name"]: each["template"] for each in found}.get("default")
    return str(found or "")


def _text(file: Path) -> str:
    # A byte-order mark would start every prompt.
    return file.read_text(encoding="utf-8-sig")
