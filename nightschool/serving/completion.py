"""Answering one request for a chat completion, whole or as a stream."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from nightschool.core.errors import InputError, NightschoolError
from nightschool.rollouts.episodes import Episode
from nightschool.serving.choice import Choice, Finished
from nightschool.serving.model import LoadedModel
from nightschool.serving.protocol import ApiError, CompletionRequest
from nightschool.serving.search import SearchedChoice
from nightschool.serving.service import Service
from nightschool.types.sampling import Sampling

CHUNKS_A_SECOND = 200
"""The most that all streams together send. Under load a chunk has several tokens, since each chunk
takes CPU time from the engine."""

DECODED_TOKENS_A_SECOND = 20_000
"""The most for one stream. Each chunk decodes the whole reply, so a long one sends fewer."""

LONGEST_PAUSE = 0.5

_log = logging.getLogger("nightschool.serving")


class Completion:
    """A request's choices, which start at once. Create it in the event loop."""

    def __init__(
        self, service: Service, model: LoadedModel, request: CompletionRequest, prompt_tokens: int
    ) -> None:
        self._service, self._request, self._prompt_tokens = service, request, prompt_tokens
        self._heading = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model.name,
        }
        problem, sampling = request.problem(), request.sampling(model.max_tokens)
        self._choices: list[Choice | SearchedChoice]
        if model.search:
            self._choices = [SearchedChoice(model, request)]
        else:
            episodes = (Episode(problem, n) for n in range(request.n))
            self._choices = [Choice(model, each, request.stop) for each in episodes]
        self._results = [
            asyncio.wrap_future(service.threads.submit(_attempt, choice, sampling))
            for choice in self._choices
        ]

    def cancel(self) -> None:
        for choice in self._choices:
            choice.cancel()

    async def whole(self) -> dict[str, Any]:
        await asyncio.wait(self._results)
        choices = []
        for index in range(len(self._choices)):
            text, finish_reason, _, further = self._finished(index)
            message = {"role": "assistant", "content": text}
            choices.append(_choice(index, finish_reason, message=message, **further))
        body = {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        return self._heading | body

    async def chunks(self) -> AsyncIterator[list[dict[str, Any]]]:
        """Yield the chunks that are ready, each time that there are any."""
        sent = dict.fromkeys(range(len(self._choices)), 0)
        seen = dict(sent)
        yield [self._chunk(index, {"role": "assistant", "content": ""}) for index in sent]
        while sent:
            running = [self._results[index] for index in sent]
            await asyncio.wait(running, timeout=self._pause(max(seen.values())))
            ready = []
            for index in list(sent):
                choice, text, finish_reason = self._choices[index], "", None
                if self._results[index].done():
                    text, finish_reason, *_ = self._finished(index)
                elif (progress := choice.progress) != seen[index]:
                    text, seen[index] = choice.text_so_far(), progress
                if new := text[sent[index] :]:
                    ready.append(self._chunk(index, {"content": new}))
                    sent[index] = len(text)
                if finish_reason:
                    ready.append(self._chunk(index, {}, finish_reason))
                    del sent[index]
            if ready:
                yield ready
        if self._request.stream_options.include_usage:
            yield [self._chunk(0, {}) | {"choices": [], "usage": self._usage()}]

    def _pause(self, tokens: int) -> float:
        for_load = self._service.in_progress / CHUNKS_A_SECOND
        return min(LONGEST_PAUSE, max(for_load, tokens / DECODED_TOKENS_A_SECOND))

    def _finished(self, index: int) -> Finished:
        if isinstance(result := self._results[index].result(), ApiError):
            raise result
        return result

    def _chunk(
        self, index: int, delta: dict[str, str], finish_reason: str | None = None
    ) -> dict[str, Any]:
        further = self._finished(index).further if finish_reason else {}
        choices = [_choice(index, finish_reason, delta=delta, **further)]
        usage = {"usage": None} if self._request.stream_options.include_usage else {}
        return {**self._heading, "object": "chat.completion.chunk", "choices": choices, **usage}

    def _usage(self) -> dict[str, int]:
        written = sum(self._finished(index).tokens for index in range(len(self._choices)))
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": written,
            "total_tokens": self._prompt_tokens + written,
        }


def checked_prompt_length(model: LoadedModel, request: CompletionRequest) -> int:
    """The prompt's tokens. Raises ApiError if the model cannot read it and give the reply."""
    try:
        length = len(model.chat.prompt(request.problem(model.images).messages))
    except InputError as error:
        raise ApiError(400, str(error), param="messages") from None
    room = model.context - length
    if room >= (request.limit or 1):
        return length
    cure = f"Ask for at most {room:,} tokens." if room > 0 else "Shorten the messages."
    raise ApiError(
        400,
        f"The prompt has {length:,} tokens, and the model's context {model.context:,}. {cure}",
        code="context_length_exceeded",
        param="max_tokens" if room > 0 else "messages",
    )


def _attempt(choice: Choice | SearchedChoice, sampling: Sampling) -> Finished | ApiError:
    try:
        return choice.run(sampling)
    except Exception as error:
        # An expected failure has said its cause, and any other needs its traceback.
        _log.error("A request failed. %s", error, exc_info=not isinstance(error, NightschoolError))
        return ApiError(500, str(error))


def _choice(index: int, finish_reason: str | None, **content: object) -> dict[str, Any]:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}
