"""What training needs beside Nightschool's own packages, found before any sampling is paid for."""

import os
import shutil
import sysconfig
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.stages import TRAINING


def check_bitsandbytes(settings: Settings, stages: Collection[str]) -> str | None:
    needs = []
    for stage in filter(settings.enabled, stages):
        section = getattr(settings, stage) if stage in TRAINING else None
        if section and section.optimizer == "adamw_8bit":
            needs.append(f"{stage}.optimizer: adamw_8bit")
        if stage == "synthesize":
            stage, section = "synthesize.self_training", settings.synthesize.self_training
        if section and section.lora and section.lora.frozen_bits == 4:
            needs.append(f"{stage}.lora.frozen_bits: 4")
    if needs and not find_spec("bitsandbytes"):
        raise InputError(
            f"bitsandbytes is not installed, and is needed for {', '.join(needs)}. Install "
            "Nightschool's `bitsandbytes` extra, or remove those settings."
        )
    return f"It is installed, for {', '.join(needs)}." if needs else None


def check_compiler() -> str:
    """Triton builds its launcher from C when a GPU first trains, or vLLM first starts."""
    named = os.environ.get("CC")
    compiler = next(filter(None, map(shutil.which, [named] if named else ["gcc", "clang"])), None)
    if not compiler:
        fault = f"CC names {named}, which is no program" if named else "there is no gcc or clang"
        raise InputError(
            f"On a GPU, Triton needs a C compiler, and {fault}. Install one, as with `apt install "
            "build-essential`, or name yours in CC."
        )
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").is_file():
        raise InputError(
            f"On a GPU, Triton needs Python.h, which is not in {headers}. Install Python's "
            f"headers, as with `apt install python{sysconfig.get_python_version()}-dev`."
        )
    return f"Triton has {compiler} and Python.h."


def check_trackers(settings: Settings) -> str | None:
    if not settings.runtime.report_to:
        return None
    from nightschool.training.trainer.loop import trackers  # Imports torch.

    return f"Training logs to {', '.join(trackers(settings.runtime))}."
