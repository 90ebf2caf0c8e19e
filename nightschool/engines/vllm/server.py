"""vLLM on a server, through TRL's client."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from nightschool.core.errors import InputError, NightschoolError
from nightschool.engines.vllm.engine import Completion, Order


class ServerBackend:
    """Sends one request to the server for each sample, since a request takes only one seed."""

    def __init__(self, client: Any, batch_size: int) -> None:
        self._client = client
        self._batch_size = batch_size
        served = client.get_server_info()["model_config"]
        if served["logprobs_mode"] != "processed_logprobs":
            raise InputError(
                "The vLLM server gives log-probabilities from before the temperature, which cannot "
                "be checked against the trainer's. Restart it with "
                "`--logprobs-mode processed_logprobs`."
            )
        self.window: int = served["max_model_len"]
        self.is_multimodal = bool(served.get("multimodal_config"))

    def complete(self, orders: deque[Order]) -> Iterator[Completion]:
        pool = ThreadPoolExecutor(self._batch_size)
        try:
            calls = [pool.submit(self._ask, order) for order in orders]
            orders.clear()
            for call in as_completed(calls):
                yield call.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _ask(self, order: Order) -> Completion:
        request, fields = order
        try:
            reply = self._client.generate([list(request.prompt)], generation_kwargs=fields)
        except Exception as error:  # The client raises nothing narrower.
            raise NightschoolError(
                f"The vLLM server gave no sample: {error}. See the server's log."
            ) from error
        scores = reply["logprobs"][0] if reply["logprobs"] else ()
        logprobs = tuple(math.nan if score is None else score for (score,) in scores)
        return Completion(request, tuple(reply["completion_ids"][0]), logprobs)
