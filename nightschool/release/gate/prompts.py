"""The system message, answer's form and tools with which the gate evaluates an earlier release."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nightschool.config.answer_format import BOXED
from nightschool.config.general import PromptSettings
from nightschool.config.tools import ToolSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.grading.extract.forms import forms_of
from nightschool.pins.inputs import tool_inputs
from nightschool.types.problem import ANSWER_FORMATS, Problem


def released_prompt(
    manifest: Mapping[str, Any], workspace: Workspace, today: PromptSettings
) -> PromptSettings:
    """The release's own `prompt` settings, with the current `unsafe_no_sandbox` setting."""
    then = manifest.get("settings", {}).get("prompt", {})
    own = {"system": manifest["system"], "answer": then.get("answer", BOXED)}
    if not (stored := then.get("tools")):
        return PromptSettings(**own)
    if stored["python"]:
        unsafe = bool(today.tools and today.tools.python and today.tools.python.unsafe_no_sandbox)
        stored = stored | {"python": stored["python"] | {"unsafe_no_sandbox": unsafe}}
    tools = ToolSettings.model_validate(stored)
    try:
        tool_inputs(workspace, tools, called=True)
    except InputError:
        say("warning: a tool or the corpus of that model is gone, so it gets today's tools.")
        return PromptSettings(**own, tools=today.tools)
    return PromptSettings(**own, tools=tools)


def accepting(problem: Problem, form: str) -> Problem:
    """The problem, whose answer may also be given in `form`."""
    forms = list(dict.fromkeys([*forms_of(problem), form]))
    return replace(problem, extra={**problem.extra, ANSWER_FORMATS: forms})
