from threading import Thread

import pytest

from nightschool.core.errors import NightschoolError
from nightschool.engines.jobs import Job, JobQueue
from nightschool.engines.torch.engine import TorchEngine
from nightschool.types.sampling import Request, Sampling

from .test_engine import random_model, random_requests

LONGROPE = {
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 10000.0,
        "short_factor": [1.0] * 8,
        "long_factor": [4.0] * 8,
        "original_max_position_embeddings": 12,
    },
    "original_max_position_embeddings": 12,
}


@pytest.mark.parametrize(
    ("architecture", "changes"), [("llama", {}), ("lfm2", {}), ("phi3", LONGROPE)]
)
def test_jobs_get_their_own_samples_beside_one_that_fails_and_one_that_is_cancelled(
    chat, architecture, changes
):
    engine = TorchEngine(random_model(architecture, chat, **changes), chat, batch_size=4)
    good = [
        Job(request, Sampling(5 + n, n % 3 / 2, 1 - n % 2 / 5, seed=n))
        for n, request in enumerate(random_requests([5, 9, 9, 20, 7, 11]))
    ]
    expected = [dict(engine.generate([job.request], job.sampling))[job.request] for job in good]
    beyond_the_vocabulary = Job(Request((1, 2, 10**6)), Sampling(8, 0.0))
    enough = Job(good[0].request, Sampling(8, 0.0), lambda tokens: len(tokens) == 2)
    cancelled = Job(good[1].request, Sampling(8, 0.0))
    cancelled.cancel()
    jobs = JobQueue()
    for job in (enough, *good[:4], cancelled, beyond_the_vocabulary, *good[4:]):
        jobs.put(job)

    thread = Thread(target=engine.serve, args=[jobs], daemon=True)
    thread.start()
    for job in (*good, enough):
        job.wait()
    with pytest.raises(NightschoolError, match="IndexError"):
        beyond_the_vocabulary.wait()
    jobs.close("the test is over")
    thread.join()

    assert [tuple(job.tokens) for job in good] == [sample.tokens for sample in expected]
    assert (tuple(enough.tokens), cancelled.tokens) == (expected[0].tokens[:2], [])
