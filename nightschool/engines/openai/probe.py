"""A harmless request, which shows whether an endpoint accepts the key, the model and the fields."""

import asyncio
from dataclasses import replace

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.engines.openai.client import Client, Fault, Key
from nightschool.engines.openai.protocol import Reply, request_body
from nightschool.types.sampling import ChatRequest, Sampling

QUESTION = "Reply with the word OK."
PATIENCE_SECONDS = 60


def probe_request(like: ChatRequest) -> ChatRequest:
    """A request with the system message of `like`. Its index is one that no sample has."""
    system = [message for message in like.prompt if message[0] == "system"]
    return ChatRequest((*system, ("user", QUESTION)), index=-1)


def is_accepted(outcome: Reply | Fault) -> bool:
    return isinstance(outcome, Reply) or outcome.model_ran


def probe(
    served: ServedModel, settings: EndpointSettings, system: str, sampling: Sampling
) -> Fault | None:
    """Ask for one token, with the fields that a stage would send. Return the fault, if any."""
    request = probe_request(ChatRequest((("system", system),) if system else ()))

    async def ask(max_tokens: int) -> Reply | Fault:
        limited = replace(sampling, max_tokens=max_tokens)
        body = request_body(served, request, limited, settings.max_tokens_field)
        async with asyncio.timeout(PATIENCE_SECONDS):
            client = Client(settings, Key(settings.key_variable))
            try:
                return await client.ask(body)
            finally:
                await client.close()

    try:
        outcome = asyncio.run(ask(1))
        if isinstance(outcome, Fault) and outcome.kind == "refused" and not outcome.model_ran:
            # Some reasoning models refuse so small a limit.
            outcome = asyncio.run(ask(sampling.max_tokens))
    except TimeoutError:
        cure = "Try again once the server has loaded the model."
        return Fault("transient", f"gave no answer in {PATIENCE_SECONDS:g} s", cure)
    return outcome if isinstance(outcome, Fault) and not outcome.model_ran else None
