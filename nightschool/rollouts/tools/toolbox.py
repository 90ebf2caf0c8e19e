"""The tools of a workspace, run within their limits."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Any, Self

from nightschool.config.tools import ToolSettings
from nightschool.core.host import MOST_AT_ONCE
from nightschool.core.plugins import load_plugin
from nightschool.rollouts.tools.calls import Call, Tags, calls_in
from nightschool.rollouts.tools.tool import Tool
from nightschool.rollouts.tools.transcript import Turn, as_text, transcript, turns_of

BUILT_IN = ("python", "search")
"""Each is the module of that name. Only those in use are imported, and so only those are pinned."""

CUT = "\N{HORIZONTAL ELLIPSIS}"

_one_at_a_time = Lock()


class Toolbox:
    def __init__(self, tools: Iterable[Tool], settings: ToolSettings) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.tags = Tags(self.tools)
        self.settings = settings

    @classmethod
    def load(cls, root: Path, settings: ToolSettings) -> Self:
        tools = [
            import_module(f"nightschool.tools.{name}").build(root, options)
            for name in BUILT_IN
            if (options := getattr(settings, name))
        ]
        for name in settings.own:
            tools.append(Tool.of(name.rpartition(":")[2], _guarded(load_plugin(root, name))))
        return cls(tools, settings)

    def run(self, calls: Sequence[Call]) -> list[str]:
        """What the model is shown for each call. A fault of the model's is text like any other."""
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_AT_ONCE)) as threads:
            return [self._shown(output) for output in threads.map(self._output, calls)]

    def worked(self, solution: str) -> str:
        """A solution written with tags, with what each of its calls really gives."""
        rest = "\n".join(turn.said for turn in turns_of(solution))
        turns = []
        while found := calls_in(rest, self.tags):
            call, _, end = found[0]
            turns.append(Turn(rest[:end], self.run([call])))
            rest = rest[end:].lstrip()
        return transcript([*turns, Turn(rest, [])])

    def _output(self, call: Call) -> str:
        if call.arguments is None:
            return "Error: the call is not a well-formed JSON object."
        if call.name not in self.tools:
            return f"Error: there is no tool {call.name}. Use {' or '.join(self.tools)}."
        return self.tools[call.name](call.arguments)

    def _shown(self, output: str) -> str:
        """Its middle is what gets cut, since an error comes at the end."""
        whole, most = as_text(output).encode(errors="replace"), self.settings.output_bytes
        if len(whole) <= most:
            return whole.decode()
        tail = most // 4
        ends = whole[: most - tail - len(CUT.encode())], whole[-tail:]
        return CUT.join(end.decode(errors="ignore") for end in ends)


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's tool need not be safe from several threads, and what it raises goes to the model."""

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            with _one_at_a_time:
                return function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            return f"{type(error).__name__}: {error}"

    return guarded
