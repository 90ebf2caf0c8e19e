"""The engine that asks an OpenAI-compatible server."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.core.console import duration, say
from nightschool.core.errors import NightschoolError, UnreachableError
from nightschool.core.images import ImageStore
from nightschool.engines.openai.client import Client, Fault, Key
from nightschool.engines.openai.limits import Backoff, Budget, Refusals, highest_cost
from nightschool.engines.openai.probe import is_accepted, probe_request
from nightschool.engines.openai.protocol import REFUSED, Reply, request_body
from nightschool.types.sampling import ChatRequest, Sample, Sampling


class EndpointEngine:
    """Draws samples from an endpoint, with concurrent requests, retries and a token budget.

    A refused request gives a refused sample once a request that was sent later has succeeded. If
    there is none to send, a probe is sent. A refusal of the probe too is an error. Some servers
    refuse with status 500, which counts as a refusal if it outlasts the request's retries.

    Before it raises an error, it waits for the requests in flight and yields their samples.
    """

    def __init__(
        self,
        served: ServedModel,
        settings: EndpointSettings,
        refusals: Refusals | None = None,
        images: ImageStore | None = None,
    ) -> None:
        """`refusals` limits the refused samples. Its owner counts those that are wanted."""
        self.served = served
        self.settings = settings
        self.key = Key(settings.key_variable)
        self.budget = Budget(settings.token_budget)
        self.refusals = refusals
        self.images = images

    def generate(
        self, requests: Sequence[ChatRequest], sampling: Sampling
    ) -> Iterator[tuple[ChatRequest, Sample]]:
        sampling.refuse_logprobs("An endpoint")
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
                f"the rest ({len(call.missing):,} of this batch)."
            )


class _Call:
    """The state of one call of `generate`: each request is waiting, in flight, refused or done."""

    def __init__(
        self, engine: EndpointEngine, requests: Sequence[ChatRequest], sampling: Sampling
    ) -> None:
        self.missing = set(requests)
        self.failure = ""
        self.is_transient = False
        self._served, self._settings, self._budget = engine.served, engine.settings, engine.budget
        self._refusals, self._images = engine.refusals, engine.images
        self._sampling = sampling
        self._client = Client(engine.settings, engine.key)
        self._backoff = Backoff(engine.settings.retries)
        self._waiting = deque(dict.fromkeys(requests))
        self._in_flight: dict[asyncio.Task[Reply | Fault], ChatRequest] = {}
        # The refusals that may yet prove to be of everything, and those known as each was sent.
        self._refused: dict[ChatRequest, Fault] = {}
        self._refused_before: dict[ChatRequest, list[ChatRequest]] = {}
        self._has_reported_refusal = False
        self._on_last_try: set[ChatRequest] = set()
        self._wanted = engine.refusals.wanted if engine.refusals else len(self.missing)

    @property
    def over(self) -> bool:
        return not self._in_flight and (bool(self.failure) or not self.missing)

    async def step(self) -> list[tuple[ChatRequest, Sample]]:
        """Send the requests that the limits allow, and wait for an answer or a backoff's end."""
        pause = self._backoff.seconds_left
        if not (pause or self.failure):
            self._send_waiting()
        if not self._in_flight:
            await asyncio.sleep(pause)
            return []
        ended, _ = await asyncio.wait(
            self._in_flight, timeout=pause or None, return_when=asyncio.FIRST_COMPLETED
        )
        samples: dict[ChatRequest, Sample] = {}
        for task in ended:
            samples |= self._receive(self._in_flight.pop(task), task.result())
        self.missing.difference_update(samples)
        return list(samples.items())

    async def cancel(self) -> None:
        for task, request in self._in_flight.items():
            task.cancel()
            self._budget.settle(highest_cost(request, self._sampling), None)
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        await self._client.close()

    def _send_waiting(self) -> None:
        # Refusals that pile up hold back new requests, so that a wrong key is sent few of them.
        most = self._settings.concurrency
        while self._waiting and len(self._in_flight) < most and len(self._refused) < most:
            if not self._send(self._waiting[0]):
                return
            self._waiting.popleft()
        if self._refused and not self._in_flight:
            self._send(probe_request(next(iter(self._refused))))

    def _send(self, request: ChatRequest) -> bool:
        """Send a request, and return whether the budget had room for it."""
        cost = highest_cost(request, self._sampling)
        if not self._budget.hold(cost):
            # Requests in flight may cost less than was reserved, and so free some budget.
            if not self._in_flight:
                self.failure = (
                    f"The budget of {self._budget.limit:,} tokens is used up: "
                    f"{self._budget.spent:,} are spent, and the next sample could take "
                    f"{cost:,}. Raise runtime.endpoint.token_budget, or run again."
                )
            return False
        field = self._settings.max_tokens_field
        body = request_body(self._served, request, self._sampling, field, self._images)
        self._in_flight[asyncio.create_task(self._client.ask(body))] = request
        self._refused_before[request] = list(self._refused)
        return True

    def _receive(self, request: ChatRequest, outcome: Reply | Fault) -> dict[ChatRequest, Sample]:
        """The samples that this outcome settles: its own, and the refusals that came before it."""
        self._budget.settle(highest_cost(request, self._sampling), outcome.cost)
        earlier, is_probe = self._refused_before.pop(request), request not in self.missing
        samples = {}
        if is_accepted(outcome):
            self._backoff.succeeded(request)
            samples = self._settle_refusals([each for each in earlier if each in self._refused])
        if isinstance(outcome, Reply):
            return samples if is_probe else {**samples, request: outcome.sample}
        if not is_probe and self._is_lasting_500(request, outcome):
            self._refused[request] = outcome
        elif outcome.kind != "refused":
            if not is_probe:
                self._waiting.appendleft(request)
            self._retry_or_fail(request, outcome)
        elif not is_probe:
            self._refused[request] = outcome
        elif not outcome.model_ran:
            self._retry_or_fail(request, replace(outcome, kind="permanent"))
        return samples

    def _is_lasting_500(self, request: ChatRequest, fault: Fault) -> bool:
        # Skipping the only sample that is wanted would leave nothing to go on with.
        return fault.status == 500 and self._wanted > 1 and not self._backoff.has_retries(request)

    def _settle_refusals(self, refused: Sequence[ChatRequest]) -> dict[ChatRequest, Sample]:
        """Skip these requests, since the endpoint has accepted a later one."""
        samples = {}
        for request in refused:
            if self._refused[request].kind == "refused" or request in self._on_last_try:
                samples[request] = self._skip(request)
            else:  # Its 500s may have come from an outage that has just ended.
                del self._refused[request]
                self._on_last_try.add(request)
                self._waiting.appendleft(request)
        return samples

    def _skip(self, request: ChatRequest) -> Sample:
        fault = self._refused.pop(request)
        if not self._has_reported_refusal:
            say(f"The endpoint {fault.what}. It accepts other requests, so this one is skipped.")
            self._has_reported_refusal = True
        if refusals := self._refusals:
            refusals.count += 1
            if refusals.are_too_many and not self.failure:
                self.failure = (
                    f"{self._served.model} has refused {refusals.count:,} of {refusals.wanted:,} "
                    f"samples, which is too many to skip. For the last, the endpoint {fault.what}. "
                    "Remove the cause, or raise runtime.endpoint.max_refused."
                )
        return REFUSED

    def _retry_or_fail(self, request: ChatRequest, fault: Fault) -> None:
        if self.failure:
            return
        already_paused = self._backoff.seconds_left
        if fault.kind == "permanent" or not self._backoff.retry(request, fault):
            asked = f", and asked for a wait of {duration(fault.wait)}" if fault.wait else ""
            self.failure = f"The endpoint {self._settings.url} {fault.what}{asked}. {fault.cure}"
            # Each run has a new budget, so a nightly run that was retried would spend several.
            self.is_transient = fault.kind != "permanent" and self._settings.token_budget is None
        elif not already_paused:
            wait = duration(max(1, self._backoff.seconds_left))
            say(f"The endpoint {fault.what}. Trying again in {wait}.")
