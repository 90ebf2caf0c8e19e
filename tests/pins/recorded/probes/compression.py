"""Probes of merge and quantize, and of their methods."""

from functools import partial

from nightschool.compression.gguf.imatrix import importance_matrix
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model

from ..inputs import DEV
from ..models import ALL_BYTES, summary

STUDENT = "artifacts/distill/model"


def _merge(workspace, **settings):
    """The stage keeps a merge only if it beats the policy, so the policy's responses are long."""
    for stage, end_bias in {"sft": 0.8, "prefer": 0.0, "rl": -0.3}.items():
        workspace.write_model(f"artifacts/{stage}/model", variant=stage, end_bias=end_bias)
    return workspace.run("merge", merge={"max_tokens": 6} | settings)


def merge(workspace):
    """The grid of candidates, and the choice among them."""
    manifest = _merge(workspace, partner=["base", ["sft", "prefer"]], weights=[0.1, 0.6])
    columns = ("name", "dev_accuracy", "mean_tokens")
    return {
        "counts": manifest["counts"],
        "candidates": [[trial[column] for column in columns] for trial in manifest["candidates"]],
        "chosen": manifest["chosen"],
        "weights": workspace.weight_change("merge", "models/base"),
    }


def merge_method(method, workspace):
    workspace.write_table("curate/dev", [row | {"answer": "any"} for row in DEV])
    manifest = _merge(workspace, method=method, weights=[0.2], density=0.6)
    assert manifest["chosen"].startswith(method), manifest["candidates"]
    return {"weights": workspace.weight_change("merge", "models/base")}


def quantize(workspace):
    """The choice among schemes, and the rounding error of a symmetric one.

    Only the error's norm is kept. A symmetric grid puts a group's largest weight exactly between
    two levels, where the last bit decides the error's sign.
    """
    workspace.write_model(STUDENT, variant="distill", width=32)
    settings = {"method": "rtn", "scheme": ["W8A16", "W4A16"], "max_tokens": 6, "margin": 1.0}
    manifest = workspace.run("quantize", quantize=settings)
    return {
        "counts": manifest["counts"],
        "candidates": [trial["name"] for trial in manifest["candidates"]],
        "chosen": manifest["chosen"],
        "group_size": manifest["group_size"],
        "error": workspace.weight_change("quantize", STUDENT)["norm"],
    }


def quantize_method(method, workspace):
    """A coarse, asymmetric grid and few weights keep every weight far from a rounding boundary."""
    workspace.write_model(STUDENT, variant="distill")
    settings = {"method": method, "scheme": "W4A16_ASYM", "samples": 6}
    manifest = workspace.run("quantize", quantize=settings)
    return {"counts": manifest["counts"], "weights": workspace.weight_change("quantize", STUDENT)}


def gguf_file(workspace):
    import gguf

    workspace.write_model(STUDENT, variant="distill", width=32, characters=ALL_BYTES)
    workspace.run("quantize", quantize={"method": "rtn", "gguf": "Q8_0"})
    folder = workspace.root / "artifacts/quantize/model"
    file = gguf.GGUFReader(folder / "model.gguf")
    weights = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in file.tensors}
    return {
        "metadata": {name: repr(field.contents()) for name, field in file.fields.items()},
        "tensors": {each.name: each.tensor_type.name for each in file.tensors},
        "weights": summary(weights),
        "modelfile": (folder / "Modelfile").read_text().splitlines(),
    }


def imatrix(workspace):
    workspace.write_model(STUDENT, variant="distill")
    model = load_model(Checkpoint(str(workspace.root / STUDENT), None, ""))
    squares = importance_matrix(model, [[3, 1, 4, 1, 5], [9, 2, 6]]).squares
    return {
        "names": sorted(squares),
        "squares": summary({k: v.numpy() for k, v in squares.items()}),
    }


PROBES = {
    "importance matrix": imatrix,
    "stage merge": merge,
    **{
        f"merge.method {method}": partial(merge_method, method)
        for method in ("linear", "slerp", "task_arithmetic", "ties", "dare_ties")
    },
    "stage quantize": quantize,
    **{
        f"quantize.method {method}": partial(quantize_method, method)
        for method in ("gptq", "awq", "rtn")
    },
    "quantize.gguf": gguf_file,
}
