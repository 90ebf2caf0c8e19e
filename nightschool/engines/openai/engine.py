"""The engine that asks an OpenAI-compatible server."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.core.console import duration, say
from nightschool.core.errors import NightschoolError, UnreachableError
from nightschool.engines.openai.client import Client, Fault, Key
from nightschool.engines.openai.limits import Backoff, Budget, highest_cost
from nightschool.engines.openai.protocol import Reply, request_body
from nightschool.types.sampling import ChatRequest, Sample, Sampling


class EndpointEngine:
    """Draws samples from an endpoint, with concurrent requests, retries and a token budget.

    Before it raises an error, it waits for the requests in flight and yields their samples.
    """

    def __init__(self, served: ServedModel, settings: EndpointSettings) -> None:
        self.served = served
        self.settings = settings
        self.key = Key(settings.key_variable)
        self.budget = Budget(settings.token_budget)

    def generate(
        self, requests: Sequence[ChatRequest], sampling: Sampling
    ) -> Iterator[tuple[ChatRequest, Sample]]:
        call = _Call(self, requests, sampling)
        # With asyncio, unlike threads, a request can be cancelled, which closes its connection,
        # and nothing is sent while the caller is not asking for more.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            try:
                while not call.over:
                    yield from runner.run(call.step())
            finally:
                runner.run(call.cancel())
                say(f"{self.budget.spent:,} tokens spent at {self.settings.url}.")
        if call.failure:
            raise (UnreachableError if call.is_transient else NightschoolError)(
                f"{call.failure} The samples drawn so far are kept, and the next run asks only for "
                f"the other {len(call.waiting):,}."
            )


class _Call:
    """The state of one call of `generate`: each request is waiting, in flight or answered."""

    def __init__(
        self, engine: EndpointEngine, requests: Sequence[ChatRequest], sampling: Sampling
    ) -> None:
        self.waiting = deque(dict.fromkeys(requests))
        self.failure = ""
        self.is_transient = False
        self._served, self._settings, self._budget = engine.served, engine.settings, engine.budget
        self._sampling = sampling
        self._client = Client(engine.settings, engine.key)
        self._backoff = Backoff(engine.settings.retries)
        self._in_flight: dict[asyncio.Task[Reply | Fault], ChatRequest] = {}
        self._has_reported_refusal = False

    @property
    def over(self) -> bool:
        return not self._in_flight and (bool(self.failure) or not self.waiting)

    async def step(self) -> list[tuple[ChatRequest, Sample]]:
        """Send the requests that the limits allow, and wait for an answer or a backoff's end."""
        pause = self._backoff.seconds_left
        if not (pause or self.failure):
            self._send()
        if not self._in_flight:
            await asyncio.sleep(pause)
            return []
        ended, _ = await asyncio.wait(
            self._in_flight, timeout=pause or None, return_when=asyncio.FIRST_COMPLETED
        )
        outcomes = {self._in_flight.pop(task): task.result() for task in ended}
        return [
            (request, sample)
            for request, outcome in outcomes.items()
            if (sample := self._receive(request, outcome))
        ]

    async def cancel(self) -> None:
        for task, request in self._in_flight.items():
            task.cancel()
            self._budget.settle(highest_cost(request, self._sampling), None)
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        await self._client.close()

    def _send(self) -> None:
        while self.waiting and len(self._in_flight) < self._settings.concurrency:
            cost = highest_cost(self.waiting[0], self._sampling)
            if not self._budget.hold(cost):
                # Requests in flight may cost less than was reserved, and so free some budget.
                if not self._in_flight:
                    self.failure = (
                        f"The budget of {self._budget.limit:,} tokens is used up: "
                        f"{self._budget.spent:,} are spent, and the next sample could take "
                        f"{cost:,}. Raise runtime.endpoint.token_budget, or run again."
                    )
                return
            request = self.waiting.popleft()
            field = self._settings.max_tokens_field
            body = request_body(self._served, request, self._sampling, field)
            self._in_flight[asyncio.create_task(self._client.ask(body))] = request

    def _receive(self, request: ChatRequest, outcome: Reply | Fault) -> Sample | None:
        self._budget.settle(highest_cost(request, self._sampling), outcome.cost)
        if isinstance(outcome, Reply):
            self._backoff.succeeded()
            return outcome.sample
        if outcome.kind == "refused":
            if not self._has_reported_refusal:
                say(f"The endpoint {outcome.what}. Going on without such samples.")
            self._has_reported_refusal = True
            return Sample((), "", "refused")
        self.waiting.appendleft(request)
        if not self.failure:
            self._retry_or_fail(request, outcome)
        return None

    def _retry_or_fail(self, request: ChatRequest, fault: Fault) -> None:
        already_paused = self._backoff.seconds_left
        if fault.kind == "permanent" or not self._backoff.retry(request, fault):
            asked = f", and asked for a wait of {duration(fault.wait)}" if fault.wait else ""
            self.failure = f"The endpoint {self._settings.url} {fault.what}{asked}. {fault.cure}"
            # Each run has a new budget, so a nightly run that was retried would spend several.
            self.is_transient = fault.kind != "permanent" and self._settings.token_budget is None
        elif not already_paused:
            wait = duration(max(1, self._backoff.seconds_left))
            say(f"The endpoint {fault.what}. Trying again in {wait}.")
