"""Probes of what makes a student smaller: narrowing, trimming, rounding and the budget."""

import json

import torch

from nightschool.compression.bpe import Bpe
from nightschool.compression.budget import TYPES, Budget
from nightschool.compression.narrow import strongest_channels
from nightschool.compression.rounding import Rounding
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model

from ..models import summary, uniform


def _model(workspace, **options):
    workspace.write_model("models/student", **options)
    return Checkpoint(str(workspace.root / "models/student"), None, "")


def prune_width(workspace):
    model = load_model(_model(workspace, layers=2))
    return {"channels": strongest_channels(model, 8, [[3, 1, 4, 1, 5], [9, 2, 6]])}


def vocabulary(_):
    merges = [["a", "n"], ["t", "h"], ["th", "e"], ["an", "d"], ["h", "e"], ["th", "an"]]
    tokens = [*"adehnt", *map("".join, merges)]
    model = {"vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges}
    bpe = Bpe({"model": model, "added_tokens": [{"id": 12}], "post_processor": None})
    return {str(size): json.loads(bpe.trimmed(bpe.choose([11], size))) for size in (0, 11)}


def rounding(_):
    weights = torch.from_numpy(uniform("rounding", (4, 64))).float()
    schemes = ("Q4_0", "W4A16", "W4A16_ASYM")
    errors = {each: Rounding(each, 32, torch.bfloat16)(weights) - weights for each in schemes}
    return {scheme: summary({"error": error.numpy()}) for scheme, error in errors.items()}


def budget(workspace):
    model = _model(workspace)
    shape = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 8}
    config = model.config() | shape | {"head_dim": 128, "vocab_size": 8000}
    workspace.write("models/student/config.json", json.dumps(config))
    return {
        f"{size} {format}": list(map(str, Budget(size, format).plans(model, lambda: 100)))
        for format in TYPES
        for size in (8_000_000, 11_000_000)
    }


PROBES = {
    "distill.prune_width": prune_width,
    "distill.vocabulary": vocabulary,
    "distill.rounding": rounding,
    "budget": budget,
}
