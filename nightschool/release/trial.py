"""Loading a release from the store and asking it one question, before it becomes the champion."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import say
from nightschool.core.errors import NightschoolError, TransientError
from nightschool.core.workspace import GGUF
from nightschool.engines.choose_engine import start_engine
from nightschool.engines.llama_cpp import PROGRAM, llama_server
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.registry.download import download
from nightschool.release.registry.store import Store
from nightschool.types.sampling import Engine, Request, Sampling

QUESTION = "What is 2 + 3?"
MAX_TOKENS = 16

_NAMES = {"transformers": "Hugging Face model", "gguf": "GGUF file"}


class TrialError(NightschoolError):
    """A release does not load, or gives no reply."""


def can_run_gguf() -> bool:
    return shutil.which(PROGRAM) is not None


def try_release(
    store: Store, manifest: Mapping[str, Any], runtime: RuntimeSettings, scratch: Path | None = None
) -> dict[str, Any]:
    """Download the release, and ask each form that this machine can run and has not been asked yet.

    Returns the manifest's `tried`: each form's question and reply, or None if it was not tried.
    """
    forms = ["transformers", *(["gguf"] if GGUF in manifest["files"] else [])]
    tried = dict.fromkeys(forms) | manifest.get("tried", {})
    due = [form for form in forms if not tried[form] and (form != "gguf" or can_run_gguf())]
    if due:
        with TemporaryDirectory(dir=scratch) as folder:
            download(store, manifest["id"], manifest, Path(folder))
            tried |= {form: _ask(form, Path(folder), manifest, runtime) for form in due}
    if "gguf" in forms and not tried["gguf"]:
        say(f"The GGUF file was not tried, because {PROGRAM} is not on the PATH.")
    return {"tried": tried}


def _ask(
    form: str, folder: Path, manifest: Mapping[str, Any], runtime: RuntimeSettings
) -> dict[str, str]:
    name = f"the {_NAMES[form]} of {manifest['id']}"
    say(f"Trying {name}.")
    checkpoint = Checkpoint(str(folder), None, manifest["content"])
    try:
        with ExitStack() as stack:
            chat = ChatFormat.load(checkpoint, manifest["system"])
            request = Request(chat.prompt(QUESTION))
            engine: Engine
            if form == "gguf":
                window = len(request.prompt) + MAX_TOKENS
                engine = stack.enter_context(llama_server(folder / GGUF, chat, runtime, window))
            else:
                engine = start_engine(checkpoint, chat, runtime)
            ((_, sample),) = engine.generate([request], Sampling(MAX_TOKENS, temperature=0.0))
        if not sample.tokens:
            raise TrialError("It wrote nothing.")
    except TransientError:
        raise
    except Exception as error:  # Libraries raise all kinds of error on a file they cannot read.
        raise TrialError(
            f"The champion was not changed, because {name} does not run. {error}"
        ) from error
    return {"question": QUESTION, "reply": sample.text}
