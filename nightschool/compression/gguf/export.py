"""Adding a GGUF file to a model's folder, in the smallest type that is as right on dev."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.modelfile import modelfile
from nightschool.compression.selection import DevEvaluation, Trial, as_records, smallest
from nightschool.core.records import replace_text
from nightschool.core.workspace import GGUF, MODELFILE
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, stored_dtype
from nightschool.rollouts.gguf import gguf_policy


def export(
    source: Checkpoint, chat: ChatFormat, kinds: Sequence[str], tryout: DevEvaluation, folder: Path
) -> dict[str, Any]:
    """Gives what the manifest says of it."""
    model = load_model(source, dtype=stored_dtype(source))
    with TemporaryDirectory(dir=tryout.workspace.scratch()) as scratch:
        files = {kind: Path(scratch, f"{kind}.gguf") for kind in kinds}
        for kind, file in files.items():
            write_gguf(model, chat, kind, file)
        chosen, trials = kinds[0], []
        if len(kinds) > 1:
            trials = [tryout.model("unquantized", source)]
            trials += [_trial(file, chat, tryout) for file in files.values()]
            chosen = smallest(trials[1:], trials[0], tryout.settings.margin).name
        size = files[chosen].rename(folder / GGUF).stat().st_size
    replace_text(folder / MODELFILE, modelfile(chat))
    bits = round(8 * size / model.num_parameters(), 2)
    return {
        "gguf": {"type": chosen, "bytes": size, "bits_per_weight": bits},
        "gguf_candidates": as_records(trials),
    }


def _trial(file: Path, chat: ChatFormat, tryout: DevEvaluation) -> Trial:
    problems, max_tokens = tryout.problems, tryout.settings.max_tokens
    with gguf_policy(tryout.workspace, file, chat, tryout.runtime, problems, max_tokens) as solver:
        return tryout.trial(file.stem, file.stat().st_size, solver)
