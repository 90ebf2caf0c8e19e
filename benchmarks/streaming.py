"""How do the stages' memory and time grow with the problems, when every sample is 4,000 tokens?

python benchmarks/streaming.py [PROBLEMS ...] [--before CHECKOUT] [--json]

An engine replays samples, so the time is Nightschool's own. There are PROBLEMS training problems
and as many test problems. Difficulty draws its default of 8 samples a problem, and synthesize its
4. SFT runs up to its first step, and the report compares 7 models. Each step is a new process,
whose imports are counted. Difficulty runs beside the other steps, in a workspace of its own, so
two cores are needed. 10,000 problems take about 4 GB of disk.

`--before` also times the cached difficulty of another checkout, on the most problems.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.stages import MODELS
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.workspace import Workspace
from nightschool.types.problem import Problem
from nightschool.types.sampling import Request, Sample, Sampling

TOKENS = 4000
CALIBRATION_TRACES = 256
CACHED = "difficulty, cached"

Costs = dict[str, dict[str, float]]

SYLLABLES = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvz", "aeiou")]
WORDS = ["".join(parts) for parts in product(SYLLABLES, SYLLABLES)]

PARAMS = {
    "model": {"name": "models/base"},
    "data": {"sources": [{"path": "problems.jsonl"}]},
    **{stage: {"max_tokens": TOKENS} for stage in ("difficulty", "synthesize")},
    "sft": {"max_length": 2 * TOKENS},
    **{stage: {"enabled": False} for stage in MODELS if stage not in ("base", "sft")},
    "evaluate": {"max_tokens": TOKENS, "speed_trials": 0},
}


def prose(seed: object, words: int) -> str:
    rng = random.Random(str(seed))
    return " ".join(
        word + rng.choice(("",) * 11 + (".\n",)) for word in rng.choices(WORDS, k=words)
    )


def problem(split: str, number: int) -> Problem:
    return Problem(f"{prose((split, number), 60)}?", "1", source="problems.jsonl")


class Replay:
    """An engine whose samples are stretches of one long text. Half end in the right answer."""

    def __init__(self, _: object, chat: Any, __: object) -> None:
        self._text = array("i", chat.completion(prose("text", 50 * TOKENS))[:-1])
        self._endings = [chat.completion(f" The answer is \\boxed{{{n}}}.") for n in (1, 2)]

    def generate(
        self, requests: Sequence[Request], _: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        for request in requests:
            rng = random.Random(hash(request))
            start, ending = rng.randrange(len(self._text) - TOKENS), rng.choice(self._endings)
            # The sample cache decodes the text from the tokens.
            tokens = *self._text[start : start + TOKENS - len(ending)], *ending
            yield request, Sample(tokens, "", "stop")


def stage(name: str, workspace: Workspace) -> None:
    from nightschool.stages.process import run_stage

    with patch("nightschool.rollouts.policy.start_engine", Replay):
        run_stage(workspace, name, RuntimeSettings(engine="torch", device="cpu"))


def write_model(folder: Path) -> None:
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from nightschool.examples.tiny_model import TEMPLATE

    bpe = ByteLevelBPETokenizer()
    marks = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
    bpe.train_from_iterator([prose("text", 50 * TOKENS)], special_tokens=marks, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token=marks[0], chat_template=TEMPLATE
    )
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = {"vocab_size": len(tokenizer), "max_position_embeddings": 2 * TOKENS, **shape}
    model = LlamaForCausalLM(LlamaConfig.from_dict(config | {"num_hidden_layers": 1}))
    model.save_pretrained(folder)


def set_up(workspace: Workspace) -> None:
    """A workspace whose data stages have run on a few problems. `write_split` replaces those."""
    from nightschool.stages import pin

    shutil.copy(Path(__file__).parents[1] / "dvc.yaml", workspace.root)
    workspace.params.write_text(json.dumps(PARAMS))
    write_model(workspace.root / "models/base")
    rows = ({"question": problem("few", n).question, "answer": str(n)} for n in range(200))
    (workspace.root / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pin.run(workspace)
    for name in ("ingest", "curate"):
        stage(name, workspace)


def write_split(workspace: Workspace, split: str, count: int) -> None:
    from nightschool.data.tables import PROBLEMS, problem_row, write_rows

    rows = (problem_row(problem(split, number)) for number in range(count))
    write_rows(workspace.split(split), rows, PROBLEMS)


def sft_start(workspace: Workspace) -> None:
    """The stage, until its trainer has the first step's rows."""

    class StartedError(Exception):
        pass

    def stop(*_: object, **__: object) -> None:
        raise StartedError

    step = "nightschool.training.trainer.completions.CompletionTrainer.training_step"
    with patch(step, stop), suppress(StartedError):
        stage("sft", workspace)


def calibration(workspace: Workspace) -> None:
    from nightschool.models.chat.chat_template import ChatFormat
    from nightschool.models.checkpoint import stage_checkpoint
    from nightschool.training.trainer.examples import calibration_tokens

    chat = ChatFormat.load(stage_checkpoint(workspace, "base"), "")
    calibration_tokens(workspace.traces, chat, 2 * TOKENS, CALIBRATION_TRACES, "quantize")


def other_models(workspace: Workspace) -> None:
    """Give every later model the base's answers, with the verdicts moved to other problems."""
    import pyarrow.parquet as pq

    from nightschool.core.records import write_record

    write_record(workspace.pin("sft"), {"enabled": False})
    base = workspace.artifacts("evaluate@base")
    table = pq.read_table(base / "answers.parquet")
    correct, column = table["correct"].to_pylist(), table.column_names.index("correct")
    group = pq.read_metadata(base / "answers.parquet").row_group(0).num_rows
    for shift, model in enumerate(MODELS[1:], 1):
        stage(model, workspace)
        folder = workspace.output(f"evaluate@{model}")
        shutil.copy(base / "manifest.json", folder)
        shifted = table.set_column(column, "correct", [correct[shift:] + correct[:shift]])
        pq.write_table(shifted, folder / "answers.parquet", group)


def all_learnable(workspace: Workspace) -> None:
    from nightschool.core.records import read_record, write_record

    pin = read_record(workspace.pin("difficulty"))
    pin["settings"]["difficulty"] = {"enabled": False}
    write_record(workspace.pin("difficulty"), pin)
    stage("difficulty", workspace)


STEPS: dict[str, Callable[[Workspace], None]] = {
    "set up": set_up,
    "difficulty": partial(stage, "difficulty"),
    "all learnable": all_learnable,
    "synthesize": partial(stage, "synthesize"),
    "sft's start": sft_start,
    "calibration": calibration,
    "evaluate": partial(stage, "evaluate@base"),
    "other models": other_models,
    "report": partial(stage, "report"),
}


def cost(step: str, workspace: Workspace, package: Path | None = None) -> dict[str, float]:
    """Run a step in a new process. `package` is a folder with another version of Nightschool."""
    command = [sys.executable, __file__, "--step", step, str(workspace.root)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    environment |= {"PYTHONPATH": str(package)} if package else {}
    started, log = time.perf_counter(), workspace.root / "step.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{step} failed:\n{log.read_text()}")
    return {
        "peak_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
    }


def laid_out(checkout: Path, folder: Path) -> Path:
    """Copy a checkout's package into `folder`, as a wheel lays it out."""
    shutil.copytree(checkout / "nightschool", folder / "nightschool")
    for name in ("flows", "stages"):
        shutil.copytree(checkout / name, folder / "nightschool" / name)
    return folder


def difficulty_costs(workspace: Workspace, count: int, before: Path | None) -> Costs:
    costs = {"difficulty": cost("difficulty", workspace)}
    write_split(workspace, "train", count + 1)
    costs[CACHED] = cost("difficulty", workspace)
    if before:
        write_split(workspace, "train", count + 2)
        package = laid_out(before, workspace.root / "before")
        costs[f"{CACHED}, before"] = cost("difficulty", workspace, package)
    return costs


def later_costs(workspace: Workspace) -> Costs:
    cost("all learnable", workspace)
    steps = "synthesize", "sft's start", "calibration", "evaluate"
    costs = {step: cost(step, workspace) for step in steps}
    cost("other models", workspace)
    return costs | {"report": cost("report", workspace)}


def measure(start: Workspace, count: int, before: Path | None) -> Costs:
    for split in ("train", "test"):
        write_split(start, split, count)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as beside:
        first, second = (Workspace(shutil.copytree(start.root, Path(folder, n))) for n in "12")
        difficulty = beside.submit(difficulty_costs, first, count, before)
        later = later_costs(second)
        return difficulty.result() | later


def print_table(results: dict[int, Costs]) -> None:
    print(f"{'':<28}{'problems':>9}{'peak MB':>10}{'seconds':>10}{'CPU s':>10}")
    fewest, most = results[min(results)], results[max(results)]
    for step in most:
        for count, costs in results.items():
            if step in costs:
                print(f"{step:<28}{count:>9,}" + "".join(f"{n:>10,}" for n in costs[step].values()))
        if step in fewest and fewest is not most:
            growth = (most[step][name] / fewest[step][name] for name in fewest[step])
            print(f"{'':<28}{'growth':>9}" + "".join(f"{each:>9.2f}x" for each in growth))


def main() -> None:
    disable_telemetry()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--before", type=Path, metavar="CHECKOUT")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        STEPS[options.step[0]](Workspace(Path(options.step[1])))
        return
    with tempfile.TemporaryDirectory() as folder:
        cost("set up", start := Workspace(Path(folder)))
        most = max(options.problems)
        results = {
            count: measure(start, count, options.before if count == most else None)
            for count in options.problems
        }
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        print_table(results)


if __name__ == "__main__":
    main()
