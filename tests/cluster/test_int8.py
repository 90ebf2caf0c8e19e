import pytest
import torch

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.models.int8.kernel import has_kernels
from nightschool.types.sampling import Sampling


@pytest.mark.acceptance
@pytest.mark.skipif(not has_kernels(torch.device("cpu")), reason="needs an x86 CPU with AVX2")
def test_workers_round_the_model_as_one_process_does(on_cluster, tiny, chat, asked, alone):
    sampling = Sampling(1, 2.0, logprobs=True)

    def logprobs(engine):
        samples = dict(engine.generate(asked, sampling))
        return torch.tensor([samples[request].logprobs for request in asked])

    pool = start_engine(tiny, chat, on_cluster(workers=1), int8=True)
    theirs = logprobs(pool)
    pool.close()
    rounded = start_engine(tiny, chat, RuntimeSettings(engine="torch", device="cpu"), int8=True)
    assert (theirs - logprobs(rounded)).abs().median() < 1e-5
    assert (theirs - logprobs(alone)).abs().median() > 1e-4
