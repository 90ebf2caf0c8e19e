"""Fixtures for `make gpu-test`, which needs a CUDA device and neither DVC, Prefect nor a hub."""

import gc
import os
import shutil
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

import pytest
import torch

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.random_model import write_random_model
from nightschool.examples.sums import digit_sums, write_sums
from nightschool.examples.tiny_model import write_tiny_models
from nightschool.models.checkpoint import Checkpoint
from nightschool.training.trainer.examples import encode
from nightschool.types.sampling import Request, Sampling

ROOT = Path(__file__).parents[2]
SUMS = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)
TRAIN, HELD_OUT = SUMS[:400], SUMS[400:]
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_ASK_FOR_TRITON = (
    "kernels.chunked_logprob",
    "kernels.chunked_divergence",
    "trainer.utils",
    "trainer.distillation_trainer",
)


@pytest.fixture(scope="session", autouse=True)
def cuda():
    if INTERPRETED:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.fail("PyTorch finds no CUDA device, and these tests need one.", pytrace=False)
    return torch.device("cuda")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["bfloat16", "float32"] if INTERPRETED else ["bfloat16"])
def gpu_branches(request, monkeypatch):
    """A context that gives the GPU's dtype. Under the interpreter, the CPU takes its branches."""
    dtype = getattr(torch, request.param)

    @contextmanager
    def interpreted():
        import triton.language as tl
        from triton.runtime.interpreter import InterpreterBuilder

        def binary_op(*arguments, usual=InterpreterBuilder.binary_op):
            """The interpreter labels the result of comparing two floats as a float."""
            result = usual(*arguments)
            result.dtype = tl.int1 if result.data.dtype == bool else result.dtype
            return result

        with monkeypatch.context() as patch:
            patch.setattr("nightschool.training.trainer.base.BaseTrainer.has_triton", True)
            for module in ("loop", "lora"):
                patch.setattr(
                    f"nightschool.training.trainer.{module}.compute_dtype", lambda _: dtype
                )
            for module in _ASK_FOR_TRITON:
                patch.setattr(f"trl.{module}._use_triton", lambda _: True)
            # The interpreter has none of CUDA's own functions.
            patch.setattr("triton.language.extra.libdevice.expm1", lambda x: tl.exp(x) - 1)
            patch.setattr(InterpreterBuilder, "binary_op", binary_op)
            yield dtype

    return interpreted if INTERPRETED else lambda: nullcontext(dtype)


@pytest.fixture
def runtime(cuda):
    return RuntimeSettings(device=cuda.type, engine="torch", batch_size=256, micro_batch_size=128)


@pytest.fixture(scope="session")
def smoke(made_once):
    """The smoke recipe's workspace, made without `init`, which needs DVC."""

    def fill(folder):
        write_tiny_models(folder / "models")
        write_sums(folder / "data/raw/sums.jsonl")
        shutil.copy(ROOT / "recipes/smoke.yaml", folder / "params.yaml")
        shutil.copy(ROOT / "dvc.yaml", folder)

    return made_once("smoke without dvc", fill)


@pytest.fixture(scope="session")
def random_model(made_once):
    """Gives the checkpoint of a random model with one of `SHAPES`."""

    def random_model(shape):
        folder = made_once(shape, lambda folder: write_random_model(shape, folder))
        return Checkpoint(str(folder), None, shape)

    return random_model


@pytest.fixture(params=["SmolLM2-135M", "Qwen2.5-0.5B"])
def real_shape(request, random_model):
    return random_model(request.param)


@pytest.fixture
def problems():
    return TRAIN


@pytest.fixture
def examples(chat):
    return [encode({"question": p.question, "response": p.solution}, chat) for p in TRAIN]


@pytest.fixture
def accuracy(chat, graders):
    """Greedy accuracy on problems that the model has never been trained on."""

    def accuracy(model):
        requests = {Request(chat.prompt(problem.question)): problem for problem in HELD_OUT}
        samples = TorchEngine(model, chat, 256).generate(list(requests), Sampling(24, 0.0))
        return fmean(
            graders.grade(requests[request], sample.text).correct for request, sample in samples
        )

    return accuracy


@pytest.fixture
def memory_limit():
    """A context in which PyTorch's allocator refuses to grow by more than so many GiB."""

    @contextmanager
    def memory_limit(gibibytes):
        gc.collect()
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + gibibytes * 2**30
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)

    return memory_limit
