"""Requests and replies between the two processes, one line of JSON each.

The sides take turns. A side that waits for a reply serves the requests that arrive meanwhile, which
is how a program calls back a function that the tests gave it.
"""

from __future__ import annotations

import json
import os
import threading

from nightschool.grading.code.harness.codec import Codec
from nightschool.grading.code.harness.values import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any, BinaryIO, NoReturn

EXITED = "the program exited before the tests ended"

_BODIES = {"request": tuple, "result": object, "error": BaseException}


def _awaited(awaitable: Awaitable[object]) -> object:
    """Run an awaitable to its end in another thread, since this one's loop may be running."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from contextlib import closing

    # `asyncio.run` would close an asynchronous generator after its first item.
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        return thread.submit(loop.run_until_complete, awaitable).result()


def _special(target: object, name: str, *arguments: object) -> object:
    if (method := getattr(type(target), name, None)) is None:
        raise TypeError(f"'{type(target).__name__}' object does not support {name}")
    return method(target, *arguments)


OPERATIONS: dict[str, Callable[..., object]] = {
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "call": lambda target, arguments, keywords: target(*arguments, **dict(keywords)),
    "special": _special,
    "copy": lambda target, how: getattr(__import__("copy"), how)(target),
    "await": _awaited,
    "plain": plain,
}
"""What a proxy can ask of the object that it stands for."""


class Link:
    """One end of the pipes. It serves any request, as the program's end should."""

    def __init__(self, reader: BinaryIO, writer: BinaryIO, sign: int) -> None:
        self.codec = Codec(self._ask_for_proxy, self.check, sign)
        self._reader, self._writer = reader, writer
        self._turn = threading.Condition(threading.Lock())
        self._open_requests = 0
        self._decoder: int | None = None
        """The thread that is decoding a message, if any is."""

    def ask(self, operation: str, *arguments: Any) -> Any:
        """Have the other side do an operation, and return its result or raise its exception."""
        with self._turn:
            self._send("request", (operation, *arguments))
            return self._await_reply()

    def serve_forever(self) -> None:
        with self._turn:
            self._await_reply()

    def serve(self, operation: str, *arguments: Any) -> object:
        return OPERATIONS[operation](*arguments)

    def check(self, value: object) -> None:
        """Called with each object of this side before it crosses."""

    def fail(self, reason: str) -> NoReturn:
        """End at once. An exception might be caught, by a test that expects one."""
        os._exit(1)

    def _ask_for_proxy(self, operation: str, *arguments: Any) -> Any:
        if self._decoder != threading.get_ident():
            return self.ask(operation, *arguments)
        # Building a set of proxies needs their hashes, halfway through a message. Its members are
        # known to differ, so it needs nothing else.
        if arguments[1:] != ("__hash__",):
            return NotImplemented
        self._write(["hash", self.codec.encode(arguments[0])])
        return self._read()[1]

    def _await_reply(self) -> Any:
        while True:
            kind, body = self._receive()
            if kind == "result":
                return body
            if kind == "error":
                raise body
            self._answer(body)
            del body  # Its containers stay shared for as long as anything refers to them.

    def _answer(self, request: tuple[Any, ...]) -> None:
        # Other threads may ask while this one works, so replies wait to go out innermost first.
        place = self._open_requests = self._open_requests + 1
        self._turn.release()
        try:
            reply = "result", self.serve(*request)
        except BaseException as error:
            reply = "error", error
        self._turn.acquire()
        self._turn.wait_for(lambda: self._open_requests == place)
        self._open_requests -= 1
        self._turn.notify_all()
        self._send(*reply)

    def _send(self, kind: str, body: object) -> None:
        try:
            self._write([kind, self.codec.changes(), self.codec.encode(body)])
        except Exception as error:
            self.fail(f"a value could not cross to the program ({type(error).__name__})")

    def _receive(self) -> tuple[str, Any]:
        self._decoder = threading.get_ident()
        try:
            kind, changes, body = self._read()
            self.codec.apply(*changes)
            body = self.codec.decode(body)
            if not issubclass(type(body), _BODIES[kind]):
                raise TypeError(kind)
        except BaseException as error:
            self.fail(f"the program sent something that is not a value ({type(error).__name__})")
        self._decoder = None
        return kind, body

    def _write(self, message: list[Any]) -> None:
        try:
            self._writer.write(json.dumps(message).encode() + b"\n")
            self._writer.flush()
        except BrokenPipeError:
            self.fail(EXITED)

    def _read(self) -> Any:
        while True:
            message = json.loads(self._reader.readline() or self.fail(EXITED))
            if message[0] != "hash":
                return message
            self._write(["hashed", hash(self.codec.decode(message[1]))])
