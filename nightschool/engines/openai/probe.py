"""A harmless request, which shows whether an endpoint accepts the key, the model and the fields."""

import asyncio
from dataclasses import replace

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.core.errors import NightschoolError
from nightschool.engines.openai.client import Client, Fault, Key
from nightschool.engines.openai.protocol import Reply, request_body
from nightschool.types.sampling import ChatRequest, Sampling

QUESTION = "Reply with the word OK."


def probe_request(like: ChatRequest) -> ChatRequest:
    """A request with the system message of `like`. Its index is one that no sample has."""
    system = [message for message in like.prompt if message[0] == "system"]
    return ChatRequest((*system, ("user", QUESTION)), index=-1)


def is_accepted(outcome: Reply | Fault) -> bool:
    return isinstance(outcome, Reply) or outcome.model_ran


def check_served(
    served: ServedModel, settings: EndpointSettings, system: str, sampling: Sampling
) -> None:
    """Ask for one token with the fields that a stage would send, and raise if that fails."""
    request = probe_request(ChatRequest((("system", system),) if system else ()))

    async def ask(max_tokens: int) -> Reply | Fault:
        client = Client(settings, Key(settings.key_variable))
        limited = replace(sampling, max_tokens=max_tokens)
        try:
            return await client.ask(
                request_body(served, request, limited, settings.max_tokens_field)
            )
        finally:
            await client.close()

    outcome = asyncio.run(ask(1))
    if isinstance(outcome, Fault) and outcome.kind == "refused" and not outcome.model_ran:
        # Some reasoning models have a least max_tokens.
        outcome = asyncio.run(ask(sampling.max_tokens))
    if isinstance(outcome, Fault) and not outcome.model_ran:
        raise NightschoolError(
            f"Asked for {served.model}, the endpoint {settings.url} {outcome.what}. {outcome.cure}"
        )
