"""Keeping vLLM's copy of the weights in step with the policy, and checking that it is."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nightschool.core.errors import NightschoolError
from nightschool.engines.vllm.engine import VllmEngine
from nightschool.training.rl.drift import drift
from nightschool.types.sampling import Request, Sample, Sampling

CHECKED_ROLLOUTS = 8
"""How many rollouts are checked in each step. Stale weights show in all, so a few will do."""

_log = logging.getLogger(__name__)


class SyncedEngine:
    """Sends the weights before each call, and checks that the samples came from them.

    A sampler with stale weights raises no error. It only makes training quietly worse.
    """

    def __init__(
        self, policy: Any, sampler: VllmEngine, send_weights: Callable[[], None], max_drift: float
    ) -> None:
        self.policy = policy
        self.sampler = sampler
        self.send_weights = send_weights
        self.max_drift = max_drift

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        self.send_weights()
        drawn = {
            completion.request: completion
            for completion in self.sampler.complete(requests, sampling, logprobs=True)
        }
        # Spread over the requests, since the first to finish are the shortest.
        written = [drawn[request] for request in requests if drawn[request].tokens]
        checked = written[:: max(1, len(written) // CHECKED_ROLLOUTS)][:CHECKED_ROLLOUTS]
        if checked and sampling.temperature:  # A greedy sample has no probabilities to compare.
            self._check(drift(self.policy, checked, sampling.temperature))
        for request, completion in drawn.items():
            yield request, self.sampler.sample(completion)

    def _check(self, gap: float) -> None:
        _log.info("The sampler's log-probabilities are %.4f a token from the trainer's.", gap)
        if not gap <= self.max_drift:  # Written so that NaN fails too.
            raise NightschoolError(
                f"vLLM has drifted from the policy: their log-probabilities differ by {gap:.3f} a "
                f"token, and runtime.vllm.max_drift allows {self.max_drift}. Its weights are stale "
                "or another model's. Check that no other run shares the server, or run "
                "`nightschool set runtime.engine=torch`."
            )
