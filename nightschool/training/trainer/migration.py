"""Resuming a checkpoint from an earlier release that loaded the same model with other weights."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers.trainer import OPTIMIZER_NAME

from nightschool.core.console import say

T = TypeVar("T")

_VISION = (".vision_tower.", ".multi_modal_projector.")


def resumable_by(model: torch.nn.Module, saved: Path) -> Path | None:
    """The checkpoint, or a copy of it that suits `model`, or None if it is of no use."""
    files = (safe_open(file, "pt") for file in saved.glob("*.safetensors"))
    stored = [name for file in files for name in file.offset_keys()]

    def only_stored(part: str) -> bool:
        return any(part in name for name in stored) and not any(
            part in name for name, _ in model.named_parameters()
        )

    if only_stored(".weight_scale"):
        say(f"warning: {saved.name} left the quantized layers untrained, so training starts again.")
        shutil.rmtree(saved)
        return None
    return _without_vision(saved) if only_stored(".vision_tower.") else saved


def _without_vision(saved: Path) -> Path:
    """A copy with only Gemma 3's language model, which is all that text ever trained."""
    copy = saved.with_name("text-only")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(saved, copy, ignore=shutil.ignore_patterns("*.safetensors", OPTIMIZER_NAME))
    for file in saved.glob("*.safetensors"):
        save_file(_renamed(load_file(file)), copy / file.name, {"format": "pt"})
    for file in copy.glob("*.index.json"):
        index = json.loads(file.read_bytes())
        file.write_text(json.dumps(index | {"weight_map": _renamed(index["weight_map"])}))

    # The vision tower never had a gradient, so its weights are those that have no state.
    optimizer = torch.load(saved / OPTIMIZER_NAME, "cpu", mmap=True)
    numbers = {old: new for new, old in enumerate(sorted(optimizer["state"]))}
    optimizer["state"] = {numbers[old]: state for old, state in optimizer["state"].items()}
    for group in optimizer["param_groups"]:
        group["params"] = [numbers[old] for old in group["params"] if old in numbers]
    torch.save(optimizer, copy / OPTIMIZER_NAME)
    return copy


def _renamed(weights: Mapping[str, T]) -> dict[str, T]:
    return {
        name.replace(".language_model.", "."): value
        for name, value in weights.items()
        if not any(part in name for part in _VISION)
    }
