"""Where an environment's calls run, so that the episode loop never waits for one of them."""

import ctypes
import math
import reprlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, TypeVar

from nightschool.config.environments import EpisodeSettings
from nightschool.core.errors import NightschoolError
from nightschool.core.text import without_middle
from nightschool.rollouts.environments.user import Consultation
from nightschool.types.env import Env, Step
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning

T = TypeVar("T")

CLOSING_SECONDS = 10.0

Response = Step | Consultation


class EnvironmentFault(Exception):
    """The environment raised, hung or broke its contract, so the episode is not won or lost."""


def resolved(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


@dataclass
class SharedHost:
    """Runs a single question or the toolbox on the loop's pool of threads, with no time limit."""

    env: Env
    threads: Executor
    deadline: float = math.inf

    def reset(self, problem: Problem) -> Future[Any]:
        return resolved(Step(self.env.reset(problem)))

    def step(self, reply: str) -> Future[Any]:
        return self.threads.submit(self.env.step, reply)

    def close(self) -> None:
        return None


class ThreadHost:
    """Runs a source's environment on a thread of its own, and checks all that it returns.

    One thread makes every call, since a database connection or a browser may belong to its thread.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        settings: EpisodeSettings,
        explain: Callable[[BaseException], str],
        *,
        judged: bool = False,
    ) -> None:
        self.settings, self._make, self._explain = settings, make, explain
        self.judged = judged
        """Whether a judge grades the episode, and so reads the whole of it."""
        self.deadline = math.inf
        """When the call in progress will count as hung."""
        self._seconds_left = settings.seconds
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._closed: Future[None] = Future()
        # A daemon, so that a hung call does not keep the process alive.
        self._thread = Thread(target=self._serve, name="environment", daemon=True)
        self._thread.start()

    def reset(self, problem: Problem) -> Future[Response]:
        return self._call(lambda: _checked_opening(self._env.reset(problem)))

    def step(self, reply: str) -> Future[Response]:
        said = split_reasoning(reply)[1].strip()
        return self._call(lambda: self._checked(self._env.step(said)))

    def expert(self, *, summary: bool) -> Future[str | None]:
        """The scripted expert's next reply, or its summary. With None, it gives up."""

        def ask() -> str | None:
            if summary and not hasattr(self._env, "summary"):
                raise EnvironmentFault("its expert needs a `summary` method, for episodes.overflow")
            reply = self._env.summary() if summary else self._env.expert()
            if not isinstance(reply, str | None):
                raise EnvironmentFault(f"its expert gave {reprlib.repr(reply)}, and not text")
            return reply

        return self._call(ask)

    def close(self) -> Future[None]:
        """End the thread, once it has closed the environment."""
        self._calls.put(None)
        self.deadline = monotonic() + CLOSING_SECONDS
        return self._closed

    def give_up(self) -> EnvironmentFault:
        """Leave a hung call behind. It is interrupted as soon as it runs any Python."""
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))
        self._calls.put(None)
        return self._too_slow()

    def _too_slow(self) -> EnvironmentFault:
        return EnvironmentFault(f"it took more than {self.settings.seconds:g} s")

    @cached_property
    def _env(self) -> Any:
        return self._make()

    def _call(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self.deadline = monotonic() + self._seconds_left
        self._calls.put((work, future))
        return future

    def _serve(self) -> None:
        try:
            for work, future in iter(self._calls.get, None):
                started = monotonic()
                try:
                    result = work()
                except (NightschoolError, EnvironmentFault) as error:
                    future.set_exception(error)
                except (Exception, SystemExit) as error:
                    future.set_exception(EnvironmentFault(f"it raised {self._explain(error)}"))
                else:
                    self._seconds_left -= monotonic() - started
                    if self._seconds_left < 0:  # The loop may have been too busy to notice.
                        future.set_exception(self._too_slow())
                    else:
                        future.set_result(result)
            if close := getattr(vars(self).get("_env"), "close", None):
                close()
        except (Exception, SystemExit) as error:
            self._closed.set_exception(error)
        else:
            self._closed.set_result(None)

    def _checked(self, step: object) -> Response:
        """The step with a finite reward, and its observation as one user message of a size."""
        if isinstance(step, Consultation):
            then = step.then
            return replace(step, then=lambda said: self._shortened(then(said)))
        if not isinstance(step, Step):
            raise EnvironmentFault(f"step returned {reprlib.repr(step)}, and not a Step")
        if not (isinstance(step.reward, Real) and math.isfinite(step.reward)):
            raise EnvironmentFault(f"it gave the reward {reprlib.repr(step.reward)}")
        step = replace(step, reward=float(step.reward), done=bool(step.done))
        if not (step.done or step.truncated):
            _check_messages(step.messages, "a step that does not end the episode")
        return self._shortened(step)

    def _shortened(self, step: Step) -> Step:
        if step.done or step.truncated:
            return replace(step, messages=())
        # Many chat templates refuse two user turns in a row, or a tool's result without its call.
        text = "\n\n".join(message.content for message in step.messages)
        shown = without_middle(text, self.settings.observation_characters)
        return replace(step, messages=[_encodable(Message("user", shown))])


def _checked_opening(opening: Any) -> Response:
    if isinstance(opening, Consultation):
        return opening
    _check_messages(opening, "reset")
    if opening[-1].role not in ("user", "tool"):
        raise EnvironmentFault("the messages of reset must end with the user's")
    return Step([*map(_encodable, opening)])


def _check_messages(messages: object, where: str) -> None:
    listed = messages if isinstance(messages, Sequence) else ()
    roles = ("system", "user", "assistant", "tool")
    if not listed or not all(
        isinstance(each, Message) and each.role in roles and isinstance(each.content, str)
        for each in listed
    ):
        raise EnvironmentFault(
            f'{where} gave {reprlib.repr(messages)}, in place of [Message("user", text)]'
        )
    if any(each.images for each in listed):
        raise EnvironmentFault(f"{where} gave an image, and an environment can show only text")


def _encodable(message: Message) -> Message:
    """Tokenizers refuse a lone surrogate, such as the name of a file may hold."""
    return replace(message, content=message.content.encode(errors="replace").decode())
