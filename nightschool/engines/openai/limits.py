"""The limits on requests: the token budget, the backoff after a failure, and the share refused."""

import random
import time
from collections import Counter
from dataclasses import dataclass

from nightschool.engines.openai.client import Fault
from nightschool.types.sampling import ChatRequest, Sampling

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
LONGEST_RETRY_AFTER_SECONDS = 3600.0
"""A longer Retry-After suggests that a daily quota is used up, so the run fails and says so."""

IMAGE_TOKENS = 4096
"""What is reserved for an image until the server has counted it."""

TEMPLATE_TOKENS = 16
"""The tokens allowed for what a chat template puts around each message."""

FEWEST_WANTED = 50
"""The share refused is of at least this many samples, since the first few say little about it."""


class Budget:
    """The token budget. A request reserves the most that it could cost until its cost is known."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.spent = 0
        self._held = 0

    def hold(self, tokens: int) -> bool:
        """Reserve tokens, and return whether the budget had room for them."""
        if self.limit is not None and self.spent + self._held + tokens > self.limit:
            return False
        self._held += tokens
        return True

    def settle(self, held: int, cost: int | None) -> None:
        """Replace a reservation with the true cost. If that is unknown, all of it is spent."""
        self._held -= held
        self.spent += held if cost is None else cost


def highest_cost(request: ChatRequest, sampling: Sampling) -> int:
    """An upper bound on a request's tokens, counting one for each byte of the prompt."""
    prompt = sum(
        len(text.encode()) + TEMPLATE_TOKENS + IMAGE_TOKENS * len(images)
        for _, text, *images in request.prompt
    )
    return prompt + sampling.max_tokens


@dataclass
class Refusals:
    """How many of the samples that were wanted from a model it has refused."""

    max_share: float
    wanted: int = 0
    count: int = 0

    @property
    def are_too_many(self) -> bool:
        return self.count / max(self.wanted, FEWEST_WANTED) > self.max_share


class Backoff:
    """Exponential backoff that pauses all requests, since a server's failure affects them all."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._failed: Counter[ChatRequest] = Counter()
        self._throttled: Counter[ChatRequest] = Counter()
        self._until = 0.0

    @property
    def seconds_left(self) -> float:
        return max(0, self._until - time.monotonic())

    def succeeded(self, request: ChatRequest) -> None:
        """Forget the 429s so far: while samples still arrive, they do not use up the retries."""
        self._throttled.clear()
        del self._failed[request]  # A probe may be sent again.

    def has_retries(self, request: ChatRequest) -> bool:
        return self._throttled[request] + self._failed[request] < self._retries

    def retry(self, request: ChatRequest, fault: Fault) -> bool:
        """Count a failure and start a pause. Return False if it is time to give up."""
        (self._throttled if fault.kind == "throttled" else self._failed)[request] += 1
        faults = self._throttled[request] + self._failed[request]
        if faults > self._retries or fault.wait > LONGEST_RETRY_AFTER_SECONDS:
            return False
        self._until = max(self._until, time.monotonic() + pause(faults, fault.wait))
        return True


def pause(faults: int, retry_after: float) -> float:
    """The seconds to pause, doubling with each failure. Jitter keeps several runs out of step."""
    doubled = min(FIRST_PAUSE_SECONDS * 2.0 ** min(faults - 1, 32), LONGEST_PAUSE_SECONDS)
    return max(retry_after, doubled * random.uniform(0.5, 1))
