"""The tools of a workspace, run within their limits."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from pathlib import Path
from threading import BoundedSemaphore, Lock
from typing import Any, Self

from nightschool.config.tools import ToolSettings
from nightschool.core.host import MOST_AT_ONCE
from nightschool.core.plugins import load_plugin
from nightschool.rollouts.tools.calls import Call, Tags, calls_in
from nightschool.rollouts.tools.python import python_tool
from nightschool.rollouts.tools.search import search_tool
from nightschool.rollouts.tools.tool import Tool
from nightschool.rollouts.tools.transcript import TextTurn, as_text, transcript, turns_of

BUILT_IN: dict[str, Callable[[Path, Any], Tool]] = {"python": python_tool, "search": search_tool}
"""The builder of each built-in tool, by the name of its setting."""

CUT = "\N{HORIZONTAL ELLIPSIS}"


class Toolbox:
    def __init__(self, tools: Iterable[Tool], settings: ToolSettings) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.tags = Tags(self.tools)
        self.settings = settings
        # Shared by all the episodes that call tools at once.
        self._running = BoundedSemaphore(min(os.cpu_count() or 1, MOST_AT_ONCE))

    @classmethod
    def load(cls, root: Path, settings: ToolSettings) -> Self:
        tools = [
            build(root, options)
            for name, build in BUILT_IN.items()
            if (options := getattr(settings, name))
        ]
        lock = Lock()
        for name in settings.own:
            tools.append(Tool.of(name.rpartition(":")[2], _guarded(load_plugin(root, name), lock)))
        return cls(tools, settings)

    def run(self, calls: Sequence[Call]) -> list[str]:
        """Run the calls in parallel, and return their outputs. A bad call's is an error text."""
        with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
            return [self._shown(output) for output in threads.map(self._output, calls)]

    def worked(self, solution: str) -> str:
        """Run the calls in a worked solution, and return it with their real results."""
        rest = "\n".join(turn.said for turn in turns_of(solution))
        turns = []
        while found := calls_in(rest, self.tags):
            call, _, end = found[0]
            turns.append(TextTurn(rest[:end], self.run([call])))
            rest = rest[end:].lstrip()
        return transcript([*turns, TextTurn(rest, [])])

    def _output(self, call: Call) -> str:
        if call.arguments is None:
            return "Error: the call is not a well-formed JSON object."
        if call.name not in self.tools:
            return f"Error: there is no tool {call.name}. Use {' or '.join(self.tools)}."
        with self._running:
            return self.tools[call.name](call.arguments)

    def _shown(self, output: str) -> str:
        """Shorten an output to the limit. The middle is cut, since an error comes at the end."""
        whole, most = as_text(output).encode(errors="replace"), self.settings.output_bytes
        if len(whole) <= most:
            return whole.decode()
        tail = most // 4
        ends = whole[: most - tail - len(CUT.encode())], whole[-tail:]
        return CUT.join(end.decode(errors="ignore") for end in ends)


def _guarded(function: Callable[..., Any], lock: Lock) -> Callable[..., Any]:
    """Wrap a user's tool so that it runs under `lock`, and an exception becomes its output."""

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            with lock:
                return function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            return f"{type(error).__name__}: {error}"

    return guarded
