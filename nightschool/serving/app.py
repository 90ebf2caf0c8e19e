"""The HTTP routes, and running them on a socket."""

import asyncio
import json
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from nightschool.core.text import excerpt
from nightschool.serving.access import BACKLOG, check_access
from nightschool.serving.completion import Completion, checked_prompt_length
from nightschool.serving.protocol import ApiError, CompletionRequest
from nightschool.serving.service import Service

MOST_BYTES = 4 * 2**20
"""The largest body, which holds about a million tokens of English."""

MOST_BYTES_WITH_IMAGES = 32 * 2**20

BODY_SECONDS = 60
"""How long a body may take to arrive. A shutdown would wait for one that never does."""

KEEP_ALIVE_SECONDS = 75
"""Longer than clients keep a connection, so that none is closed just as a request sets out."""

IsModelName = Callable[[str], bool]
"""Whether a name is that of one of the user's models, as opposed to a client's own label."""


def build_app(service: Service, key: str | None, is_model_name: IsModelName) -> FastAPI:
    app = FastAPI(openapi_url=None)
    created = int(time.time())

    def described() -> dict[str, Any]:
        about = {"id": service.name, "object": "model", "created": created}
        model = service.model
        return about | {
            "owned_by": "nightschool",
            "root": model.name,
            "max_model_len": model.context,
        }

    @app.get("/health")
    async def health(request: Request) -> Response:
        if not key:  # With a key it stays open, since a load balancer has none.
            check_access(request.headers, None)
        if not service.model.thread.is_alive():
            raise ApiError(503, "The engine has stopped. Restart the server.")
        return JSONResponse({"status": "ok", "in_progress": service.in_progress})

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        check_access(request.headers, key)
        return JSONResponse({"object": "list", "data": [described()]})

    @app.get("/v1/models/{name:path}")
    async def model(name: str, request: Request) -> Response:
        check_access(request.headers, key)
        if name not in (service.name, service.model.name):
            raise _not_served(name, service)
        return JSONResponse(described())

    completions: Any = _ChatCompletions(service, key, is_model_name)
    app.add_route("/v1/chat/completions", completions, methods=["POST"])
    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)
    return app


class _ChatCompletions:
    """A plain ASGI application, so that one block holds the model until the last byte is sent."""

    def __init__(self, service: Service, key: str | None, is_model_name: IsModelName) -> None:
        self._service, self._key, self._is_model_name = service, key, is_model_name

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http, service = Request(scope, receive), self._service
        check_access(http.headers, self._key, has_body=True)
        most = MOST_BYTES_WITH_IMAGES if service.model.images else MOST_BYTES
        request = CompletionRequest.parse(await _body(http, most))
        with service.admit(request.n) as model:
            asked = request.model
            if asked not in (service.name, model.name) and self._is_model_name(asked):
                raise _not_served(asked, service)
            prompt_tokens = await asyncio.to_thread(checked_prompt_length, model, request)
            completion = Completion(service, model, request, prompt_tokens)
            watcher = asyncio.create_task(_cancel_on_disconnect(receive, completion))
            try:
                response: Response
                if request.stream:
                    # The last header keeps nginx from holding the chunks back.
                    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
                    response = StreamingResponse(
                        _events(completion), 200, headers, "text/event-stream"
                    )
                else:
                    response = JSONResponse(await completion.whole())
                await response(scope, receive, send)
            finally:
                watcher.cancel()
                completion.cancel()


@contextmanager
def serving_http(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """Serve on a thread. Leaving the context takes no more requests, and finishes those running."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    server = uvicorn.Server(config)
    # Off the main thread, uvicorn leaves the signals to the caller.
    thread = Thread(target=server.run, args=[[listener]], name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


async def _body(request: Request, most: int) -> bytes:
    too_large = ApiError(
        413, f"The body is larger than {most:,} bytes. Shorten it.", code="request_too_large"
    )
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise ApiError(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


async def _cancel_on_disconnect(receive: Receive, completion: Completion) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    completion.cancel()


async def _events(completion: Completion) -> AsyncIterator[str]:
    try:
        async for chunks in completion.chunks():
            yield "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    except ApiError as error:  # The status has been sent, so clients look for this instead.
        yield f"data: {json.dumps(error.body())}\n\n"
    yield "data: [DONE]\n\n"


def _not_served(name: str, service: Service) -> ApiError:
    message = f"The model {excerpt(name)} is not served here. Ask for {service.name}."
    return ApiError(404, message, code="model_not_found", param="model")


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(
            error.status_code,
            f"There is no {request.method} {excerpt(request.scope['path'])}. Use POST "
            "/v1/chat/completions, GET /v1/models or GET /health.",
        )
    if not isinstance(error, ApiError):
        error = ApiError(500, "The request failed. The server's output says why.")
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
    return JSONResponse(error.body(), error.status, headers.get(error.status))
