"""The system message and tools with which the gate evaluates an earlier release."""

from collections.abc import Mapping
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.tools import ToolSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.pins.inputs import tool_inputs


def released_prompt(
    manifest: Mapping[str, Any], workspace: Workspace, today: PromptSettings
) -> PromptSettings:
    """The release's own system message and tools, with the current `unsafe_no_sandbox` setting."""
    stored = manifest.get("settings", {}).get("prompt", {}).get("tools")
    if not stored:
        return PromptSettings(system=manifest["system"])
    if stored["python"]:
        unsafe = bool(today.tools and today.tools.python and today.tools.python.unsafe_no_sandbox)
        stored = stored | {"python": stored["python"] | {"unsafe_no_sandbox": unsafe}}
    tools = ToolSettings.model_validate(stored)
    try:
        tool_inputs(workspace, tools, called=True)
    except InputError:
        say("warning: a tool or the corpus of that release is gone, so it gets today's tools.")
        return PromptSettings(system=manifest["system"], tools=today.tools)
    return PromptSettings(system=manifest["system"], tools=tools)
