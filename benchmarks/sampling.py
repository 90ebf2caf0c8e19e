"""Tokens a second for 16 prompts with 8 samples each, of up to 96 tokens: ours and other engines'.

The contenders take turns in every trial, so a busy moment cannot favour one of them. A figure is
the median of the trials, with the slowest and the fastest. docs/measurements.md says how to install
the peers. One that is missing is reported as not run.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from peers.processes import (
    NotRunError,
    Sampler,
    Work,
    llama_cpp,
    python_peer,
    require_package,
    require_program,
)
from workload import Workload, argument_parser, opened, timed

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import compute_dtype
from nightschool.models.int8.kernel import has_kernels
from nightschool.models.io import load_model, save_model, stored_dtype
from nightschool.types.sampling import Request, Sampling

TEMPERATURE = 0.7

CONTENDERS: dict[str, Callable[["Starter"], Sampler]] = {
    "ours": lambda start: start.ours(),
    "ours_int8": lambda start: start.ours_in_int8(),
    "ours_w8a8": lambda start: start.ours_on_w8a8(),
    "generate": lambda start: start.generate(),
    "ctranslate2": lambda start: start.peer("ctranslate2", "float32"),
    "ctranslate2_int8": lambda start: start.peer("ctranslate2", "int8"),
    "vllm": lambda start: start.peer("vllm", "float32"),
    "vllm_w8a8": lambda start: start.peer("vllm", "float32", w8a8=True),
    "llama_cpp_q8_0": lambda start: start.llama_cpp(),
}
"""`ours_int8` is what `synthesize.int8` runs. `w8a8` is a checkpoint that quantize would make."""


class Starter:
    """Starts contenders. The stack ends their processes."""

    def __init__(
        self, workload: Workload, work: Work, options: argparse.Namespace, stack: ExitStack
    ) -> None:
        self._workload, self._work, self._options, self._stack = workload, work, options, stack

    def ours(self, checkpoint: Checkpoint | None = None, *, int8: bool = False) -> Sampler:
        rows = len(self._work.prompts) * self._work.samples
        runtime = RuntimeSettings(engine="torch", batch_size=rows)
        checkpoint = checkpoint or self._workload.checkpoint
        engine = start_engine(checkpoint, self._workload.chat, runtime, int8=int8)

        def sample(work: Work) -> int:
            requests = [Request(each, n) for each in work.prompts for n in range(work.samples)]
            samples = engine.generate(requests, Sampling(work.max_tokens, work.temperature))
            return sum(len(sample.tokens) for _, sample in samples)

        return sample

    def ours_in_int8(self) -> Sampler:
        self._require_kernels()
        return self.ours(int8=True)

    def ours_on_w8a8(self) -> Sampler:
        self._require_kernels()
        return self.ours(self._w8a8)

    def generate(self) -> Sampler:
        """One batch of transformers' `generate`. Its padding is not counted."""
        chat, device = self._workload.chat, self._workload.device
        model: Any = load_model(self._workload.checkpoint, device, compute_dtype(device))

        def sample(work: Work) -> int:
            rows = {"input_ids": list(map(list, work.prompts))}
            batch = chat.tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(device)
            torch.manual_seed(0)
            output = model.generate(
                **batch,
                do_sample=True,
                temperature=work.temperature,
                top_k=0,
                top_p=1.0,
                repetition_penalty=1.0,
                num_return_sequences=work.samples,
                max_new_tokens=work.max_tokens,
                eos_token_id=work.stop_tokens,
            )
            return sum(
                next((n for n, token in enumerate(row, 1) if token in work.stop_tokens), len(row))
                for row in output[:, batch["input_ids"].size(1) :].tolist()
            )

        return sample

    def peer(self, engine: str, precision: str, *, w8a8: bool = False) -> Sampler:
        python, threads = self._options.peers, torch.get_num_threads()
        require_package(python, engine)
        folder = (self._w8a8 if w8a8 else self._workload.checkpoint).folder()
        return self._stack.enter_context(python_peer(python, engine, folder, precision, threads))

    def llama_cpp(self) -> Sampler:
        require_program(program := self._options.llama_server)
        from nightschool.compression.gguf.convert import write_gguf

        source, gguf = self._workload.checkpoint, Path("q8_0.gguf")
        write_gguf(
            load_model(source, dtype=stored_dtype(source)), self._workload.chat, "Q8_0", gguf
        )
        server = llama_cpp(program, gguf, self._work, torch.get_num_threads())
        return self._stack.enter_context(server)

    @cached_property
    def _w8a8(self) -> Checkpoint:
        from nightschool.compression.quantize import quantize_model

        source, chat = self._workload.checkpoint, self._workload.chat
        model = load_model(source, dtype=(dtype := stored_dtype(source)))
        quantize_model(model, chat, [], "W8A8", "rtn", dtype)
        return save_model(model, chat, Path("w8a8").resolve(), dtype)

    def _require_kernels(self) -> None:
        if not has_kernels(self._workload.device):
            raise NotRunError("the integer kernels need an x86 CPU as the device")


def measure(
    workload: Workload, options: argparse.Namespace
) -> tuple[dict[str, list[float]], dict[str, str]]:
    """Each contender's tokens a second in each trial, and why the others were not run."""
    chat = workload.chat
    prompts = [chat.prompt(each.question) for each in workload.problems[: options.prompts]]
    work = Work(prompts, options.samples, options.max_tokens, TEMPERATURE, list(chat.stop_tokens))
    # A GPU is slow the first time it meets each tensor shape, so it warms up on the whole job.
    short = replace(work, prompts=prompts[:1], max_tokens=min(4, work.max_tokens))
    warm_up = short if workload.device.type == "cpu" else work

    samplers: dict[str, Sampler] = {}
    rates: dict[str, list[float]] = {name: [] for name in options.only}
    not_run: dict[str, str] = {}
    with ExitStack() as stack:
        starter = Starter(workload, work, options, stack)
        for name in rates:
            try:
                samplers[name] = CONTENDERS[name](starter)
                samplers[name](warm_up)
            except NotRunError as error:
                not_run[name] = str(error)
        for trial in range(options.trials):
            names = [name for name in rates if name not in not_run]
            for name in reversed(names) if trial % 2 else names:
                try:
                    tokens, seconds = timed(partial(samplers[name], work))
                except NotRunError as error:
                    not_run[name] = str(error)
                    continue
                rates[name].append(tokens / seconds)
                print(f"Trial {trial + 1}: {name}, {tokens} tokens in {seconds:.1f} s", flush=True)
    return {name: each for name, each in rates.items() if name not in not_run}, not_run


def figures(rates: dict[str, list[float]], not_run: dict[str, str]) -> dict[str, Any]:
    """A contender's `over_ours` compares it with our unquantized engine in the same trial."""

    def spread(values: list[float]) -> dict[str, float]:
        summaries = {"median": median(values), "min": min(values), "max": max(values)}
        return {name: round(value, 2) for name, value in summaries.items()}

    contenders = {name: {"tokens_per_s": spread(each)} for name, each in rates.items()}
    for name in rates if "ours" in rates else ():
        pairs = zip(rates[name], rates["ours"], strict=True)
        contenders[name]["over_ours"] = spread([theirs / ours for theirs, ours in pairs])
    medians = {name: median(each) for name, each in rates.items()}
    flat = {f"{name}_tokens_per_s".removeprefix("ours_"): rate for name, rate in medians.items()}
    if {"ours", "generate"} <= set(rates):
        flat["ratio"] = medians["ours"] / medians["generate"]
    rounded = {name: round(value, 2) for name, value in flat.items()}
    return rounded | {"contenders": contenders, "not_run": not_run}


def table(measured: dict[str, Any]) -> str:
    lines = [f"{'':<20}{'tokens/s (min to max)':<32}times ours (min to max)"]
    for name, spreads in measured["contenders"].items():
        cells = ("{median} ({min} to {max})".format_map(each) for each in spreads.values())
        lines.append(f"{name:<20}" + "".join(f"{cell:<32}" for cell in cells).rstrip())
    lines += [f"{name:<20}not run: {why}" for name, why in measured["not_run"].items()]
    return "\n".join(lines)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _program(name: str) -> str:
    """An absolute path. Links are not followed, as a virtual environment's Python is one."""
    return str(Path(found).absolute()) if (found := shutil.which(name)) else name


def main() -> None:
    parser = argument_parser(__doc__)
    for name, default in {"trials": 3, "prompts": 16, "samples": 8, "max-tokens": 96}.items():
        parser.add_argument(f"--{name}", type=_positive, default=default)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument(
        "--peers", type=_program, default=sys.executable, help="a Python with ctranslate2 or vllm"
    )
    parser.add_argument(
        "--llama-server", type=_program, default="llama-server", help="one built for this processor"
    )
    options = parser.parse_args()
    with opened(options.model) as workload:
        measured = figures(*measure(workload, options))
    print(json.dumps(measured) if options.json else table(measured))


if __name__ == "__main__":
    main()
