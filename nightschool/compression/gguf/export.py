"""Adding a GGUF file to a model's folder, in the smallest type that keeps its dev accuracy."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.imatrix import importance_matrix
from nightschool.compression.gguf.modelfile import modelfile
from nightschool.compression.selection import DevEvaluation, as_records, smallest
from nightschool.config.stages.compression import is_k_quant
from nightschool.core.records import replace_text
from nightschool.core.workspace import GGUF, MODELFILE
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.context import longrope_threshold
from nightschool.models.device import choose_device, compute_dtype
from nightschool.models.io import load_model, stored_dtype
from nightschool.rollouts.policy import GgufFile


def export(
    source: Checkpoint,
    chat: ChatFormat,
    kinds: Sequence[str],
    dev: DevEvaluation,
    folder: Path,
    calibration: Sequence[Sequence[int]] = (),
) -> dict[str, Any]:
    """Write the GGUF file and its Modelfile into `folder`, and return their manifest entries."""
    imatrix = None
    if calibration and any(map(is_k_quant, kinds)):
        device = choose_device(dev.runtime)
        imatrix = importance_matrix(load_model(source, device, compute_dtype(device)), calibration)
    model = load_model(source, dtype=stored_dtype(source))
    with TemporaryDirectory(dir=dev.workspace.scratch()) as scratch:
        files = {kind: Path(scratch, f"{kind}.gguf") for kind in kinds}
        for kind, file in files.items():
            write_gguf(model, chat, kind, file, imatrix)
        chosen, trials = kinds[0], []
        if len(kinds) > 1:
            trials = [dev.evaluate("unquantized", source)]
            for kind, file in files.items():
                gguf = GgufFile(file, source, dev.problems, dev.settings.max_tokens)
                trials.append(dev.evaluate(kind, gguf))
            chosen = smallest(trials[1:], trials[0], dev.settings.margin).name
        size = files[chosen].rename(folder / GGUF).stat().st_size
    replace_text(folder / MODELFILE, modelfile(chat, longrope_threshold(model.config)))
    bits = round(8 * size / model.num_parameters(), 2)
    return {
        "gguf": {"type": chosen, "bytes": size, "bits_per_weight": bits},
        "gguf_candidates": as_records(trials),
    }
