"""What holds a request back: the token budget, and the pause after a fault."""

import random
import time
from collections import Counter

from nightschool.engines.openai.client import Fault
from nightschool.types.sampling import ChatRequest, Sampling

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
LONGEST_RETRY_AFTER_SECONDS = 3600.0
"""A server that asks for more is out of its day's quota, and the night should say so."""

TEMPLATE_TOKENS = 16
"""Allowed for what a chat template puts around each message."""


class Budget:
    """A request holds the most that it could cost until its true cost is known."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.spent = 0
        self._held = 0

    def hold(self, tokens: int) -> bool:
        """False if there is no room for them."""
        if self.limit is not None and self.spent + self._held + tokens > self.limit:
            return False
        self._held += tokens
        return True

    def settle(self, held: int, cost: int | None) -> None:
        self._held -= held
        self.spent += held if cost is None else cost


def highest_cost(request: ChatRequest, sampling: Sampling) -> int:
    """No token is shorter than a byte."""
    prompt = sum(len(text.encode()) + TEMPLATE_TOKENS for _, text in request.prompt)
    return prompt + sampling.max_tokens


class Backoff:
    """One pause for all requests, since a server's trouble is seldom with just one of them."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._failed: Counter[ChatRequest] = Counter()
        self._throttled: Counter[ChatRequest] = Counter()
        self._until = 0.0

    @property
    def seconds_left(self) -> float:
        return max(0, self._until - time.monotonic())

    def succeeded(self) -> None:
        """A rate limit that lets some samples through is a pace to keep, and no failure."""
        self._throttled.clear()

    def retry(self, request: ChatRequest, fault: Fault) -> bool:
        """Start a pause, unless it is time to give up."""
        (self._throttled if fault.kind == "throttled" else self._failed)[request] += 1
        faults = self._throttled[request] + self._failed[request]
        if faults > self._retries or fault.wait > LONGEST_RETRY_AFTER_SECONDS:
            return False
        self._until = max(self._until, time.monotonic() + pause(faults, fault.wait))
        return True


def pause(faults: int, retry_after: float) -> float:
    """Doubles with each fault. The jitter keeps runs that share a server from moving in step."""
    doubled = min(FIRST_PAUSE_SECONDS * 2.0 ** min(faults - 1, 32), LONGEST_PAUSE_SECONDS)
    return max(retry_after, doubled * random.uniform(0.5, 1))
