from statistics import fmean

import pytest
import torch
from torch.nn.functional import cross_entropy

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.workspace import Workspace
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.sums import digit_sums
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.training.trainer.examples import encode
from nightschool.types.sampling import Request, Sampling

SUMS = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)
TRAIN, HELD_OUT = SUMS[:400], SUMS[400:]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def runtime():
    return RuntimeSettings(device="cpu", batch_size=256, micro_batch_size=128)


@pytest.fixture
def here(tmp_path):
    """An empty workspace, for a trainer's plug-ins and scratch files."""
    return Workspace(tmp_path)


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
def solution_probability(chat):
    """The mean probability that a model writes a problem's exact worked solution.

    It takes no samples and changes smoothly with the weights, so it is less noisy than accuracy.
    """

    @torch.no_grad()
    def solution_probability(model, problems=HELD_OUT):
        rows = [encode({"question": p.question, "response": p.solution}, chat) for p in problems]
        tokens, labels = (torch.tensor([r[key] for r in rows]) for key in ("input_ids", "labels"))
        logits = model(tokens[:, :-1], use_cache=False).logits.transpose(1, 2)
        losses = cross_entropy(logits, labels[:, 1:], ignore_index=NO_LOSS, reduction="none")
        return (-losses.sum(1)).exp().mean().item()

    return solution_probability


@pytest.fixture
def even_sums():
    """Training and held-out problems whose digits are all even.

    They use a quarter of the addition table, so a few steps of RL teach much of what they need.
    """
    return [
        [problem for problem in split if not set(problem.question) & set("13579")]
        for split in (TRAIN, HELD_OUT)
    ]
