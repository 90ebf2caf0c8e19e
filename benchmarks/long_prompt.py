"""Peak memory of sampling 64 short prompts, one of 1,036 tokens, and all 65 in one batch.

Each case runs in a fresh process. Its peak is of resident memory, or on a GPU of PyTorch's tensors.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice
from multiprocessing import get_context

import torch
from workload import SYSTEM, Workload, main

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.types.sampling import Request, Sampling, Tokens

SHORT_PROMPTS, LONG_TOKENS = 64, 1036
SAMPLING = Sampling(max_tokens=32, temperature=0.7)


def peak_gigabytes(checkpoint: Checkpoint, prompts: list[Tokens]) -> float:
    runtime = RuntimeSettings(engine="torch", batch_size=SHORT_PROMPTS + 1)
    engine = start_engine(checkpoint, ChatFormat.load(checkpoint, SYSTEM), runtime)
    dict(engine.generate([Request(prompt) for prompt in prompts], SAMPLING))
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure(workload: Workload) -> dict[str, float]:
    prompts = [workload.chat.prompt(problem.question) for problem in workload.problems]
    short, long = prompts[:SHORT_PROMPTS], [tuple(islice(chain(*prompts), LONG_TOKENS))]
    peaks = {}
    for name, case in {"short_gb": short, "long_gb": long, "together_gb": short + long}.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peaks[name] = process.submit(peak_gigabytes, workload.checkpoint, case).result()
    return peaks | {"ratio": peaks["together_gb"] / max(peaks["short_gb"], peaks["long_gb"])}


if __name__ == "__main__":
    main(__doc__, measure)
