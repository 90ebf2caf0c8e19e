"""Runs CTranslate2 or vLLM for sampling.py, under a Python that need not have Nightschool.

Its arguments are the engine, the model's folder, the precision and the threads. Each line of its
input is a `Work` as JSON, and it answers with a line that holds the number of tokens sampled.
"""

import json
import os
import sys
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

Sampler = Callable[[dict[str, Any]], int]


def ctranslate2(folder: str, precision: str, threads: int) -> Sampler:
    from ctranslate2 import Generator
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    with TemporaryDirectory(dir=".") as converted:
        TransformersConverter(folder).convert(converted, quantization=precision, force=True)
        generator = Generator(converted, compute_type=precision, intra_threads=threads)

    def sample(work: dict[str, Any]) -> int:
        results = generator.generate_batch(
            [tokenizer.convert_ids_to_tokens(prompt) for prompt in work["prompts"]],
            num_hypotheses=work["samples"],
            max_length=work["max_tokens"],
            sampling_temperature=work["temperature"],
            sampling_topk=0,
            end_token=work["stop_tokens"],
            return_end_token=True,
            include_prompt_in_result=False,
        )
        return sum(len(tokens) for result in results for tokens in result.sequences_ids)

    return sample


def vllm(folder: str, precision: str, threads: int) -> Sampler:
    os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": str(threads)}
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
    # Left to bind its threads, it keeps one core back for its scheduler.
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    from vllm import LLM, SamplingParams
    from vllm.platforms import current_platform

    on_cpu = current_platform.is_cpu()
    llm = LLM(
        folder,
        dtype=precision if on_cpu else "auto",
        enforce_eager=on_cpu,
        gpu_memory_utilization=0.3,
        max_model_len=1024,
        generation_config="vllm",
        enable_prefix_caching=True,
    )

    def sample(work: dict[str, Any]) -> int:
        llm.reset_prefix_cache()
        options = SamplingParams(
            n=work["samples"],
            max_tokens=work["max_tokens"],
            temperature=work["temperature"],
            stop_token_ids=work["stop_tokens"],
            detokenize=False,
        )
        prompts = [{"prompt_token_ids": prompt} for prompt in work["prompts"]]
        results = llm.generate(prompts, options, use_tqdm=False)
        return sum(len(each.token_ids) for result in results for each in result.outputs)

    return sample


def main() -> None:
    engine, folder, precision, threads = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The engines log to the standard output.
    sample = {"ctranslate2": ctranslate2, "vllm": vllm}[engine](folder, precision, int(threads))
    for line in sys.stdin:
        print(sample(json.loads(line)), file=answers, flush=True)


if __name__ == "__main__":
    main()
