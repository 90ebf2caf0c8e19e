"""Tokens a second for 16 prompts with 8 samples each, of up to 96 tokens: ours and `generate`."""

from importlib.util import find_spec
from typing import Any

import torch
from workload import Workload, main, timed

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.models.device import compute_dtype
from nightschool.models.io import load_model
from nightschool.types.sampling import Request, Sampling

PROMPTS, SAMPLES = 16, 8
SAMPLING = Sampling(max_tokens=96, temperature=0.7)


def engine_rate(workload: Workload, prompts: list[tuple[int, ...]], name: str) -> float:
    runtime = RuntimeSettings.model_validate({"engine": name, "batch_size": PROMPTS * SAMPLES})
    engine = start_engine(workload.checkpoint, workload.chat, runtime)
    dict(engine.generate([Request(workload.chat.prompt("A warm-up"))], Sampling(4, 1.0)))
    requests = [Request(prompt, index) for prompt in prompts for index in range(SAMPLES)]
    samples, seconds = timed(lambda: dict(engine.generate(requests, SAMPLING)))
    return sum(len(sample.tokens) for sample in samples.values()) / seconds


def generate_rate(workload: Workload, prompts: list[tuple[int, ...]]) -> float:
    """Tokens a second from one batch of transformers' `generate`, not counting padding."""
    chat, device = workload.chat, workload.device
    model: Any = load_model(workload.checkpoint, device, compute_dtype(device))
    rows = {"input_ids": list(map(list, prompts))}
    batch = chat.tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(device)

    def generate(max_tokens: int) -> list[list[int]]:
        output = model.generate(
            **batch,
            do_sample=True,
            temperature=SAMPLING.temperature,
            top_k=0,
            top_p=1.0,
            repetition_penalty=1.0,
            num_return_sequences=SAMPLES,
            max_new_tokens=max_tokens,
            eos_token_id=list(chat.stop_tokens),
        )
        completions: list[list[int]] = output[:, batch["input_ids"].size(1) :].tolist()
        return completions

    torch.manual_seed(0)
    # A GPU is slow the first time it meets each tensor shape, so it warms up on the whole job.
    generate(4 if device.type == "cpu" else SAMPLING.max_tokens)
    completions, seconds = timed(lambda: generate(SAMPLING.max_tokens))
    lengths = [
        next((n for n, token in enumerate(row, 1) if token in chat.stop_tokens), len(row))
        for row in completions
    ]
    return sum(lengths) / seconds


def measure(workload: Workload) -> dict[str, float]:
    prompts = [workload.chat.prompt(problem.question) for problem in workload.problems[:PROMPTS]]
    theirs, ours = generate_rate(workload, prompts), engine_rate(workload, prompts, "torch")
    figures = {"generate_tokens_per_s": theirs, "tokens_per_s": ours, "ratio": ours / theirs}
    if find_spec("vllm"):
        figures["vllm_tokens_per_s"] = engine_rate(workload, prompts, "vllm")
    return figures


if __name__ == "__main__":
    main(__doc__, measure)
