from statistics import fmean

import pytest

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.workspace import Workspace
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.sums import digit_sums
from nightschool.training.rl.custom_rewards import CustomRewards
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
def no_rewards(tmp_path, runtime):
    return CustomRewards(Workspace(tmp_path), {}, runtime)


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
