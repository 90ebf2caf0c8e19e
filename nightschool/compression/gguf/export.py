"""Adding a GGUF file to a model's folder, in the smallest type that keeps its dev accuracy."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.modelfile import modelfile
from nightschool.compression.selection import DevEvaluation, as_records, smallest
from nightschool.core.records import replace_text
from nightschool.core.workspace import GGUF, MODELFILE
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, stored_dtype
from nightschool.rollouts.policy import GgufFile


def export(
    source: Checkpoint, chat: ChatFormat, kinds: Sequence[str], dev: DevEvaluation, folder: Path
) -> dict[str, Any]:
    """Write the GGUF file and its Modelfile into `folder`, and return their manifest entries."""
    model = load_model(source, dtype=stored_dtype(source))
    with TemporaryDirectory(dir=dev.workspace.scratch()) as scratch:
        files = {kind: Path(scratch, f"{kind}.gguf") for kind in kinds}
        for kind, file in files.items():
            write_gguf(model, chat, kind, file)
        chosen, trials = kinds[0], []
        if len(kinds) > 1:
            trials = [dev.evaluate("unquantized", source)]
            for kind, file in files.items():
                gguf = GgufFile(file, source, dev.problems, dev.settings.max_tokens)
                trials.append(dev.evaluate(kind, gguf))
            chosen = smallest(trials[1:], trials[0], dev.settings.margin).name
        size = files[chosen].rename(folder / GGUF).stat().st_size
    replace_text(folder / MODELFILE, modelfile(chat))
    bits = round(8 * size / model.num_parameters(), 2)
    return {
        "gguf": {"type": chosen, "bytes": size, "bits_per_weight": bits},
        "gguf_candidates": as_records(trials),
    }
