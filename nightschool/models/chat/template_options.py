"""`prompt.template_options`, written into the chat template itself.

Passing them as arguments would reach only our own rendering. As part of the template they are saved
with each model and its GGUF file, so any server gives the model the prompt that it was trained on.
"""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from jinja2 import Environment, TemplateError

_MARK = "{# prompt.template_options #}"
_SETTING = re.compile(rf"^{re.escape(_MARK)}{{% set (\w+) = .* %}}\n", re.MULTILINE)


def with_options(template: Any, options: Mapping[str, object]) -> Any:
    """The template, or each of several named ones, with a first line that sets each option."""
    if isinstance(template, dict):
        return {name: with_options(each, options) for name, each in template.items()}
    lines = (
        f"{_MARK}{{% set {name} = {json.dumps(value, ensure_ascii=False)} %}}\n"
        for name, value in sorted(options.items())
    )
    return "".join(lines) + _SETTING.sub(
        lambda set_: "" if set_[1] in options else set_[0], template
    )


def has_options(template: str) -> bool:
    return template.startswith(_MARK)


def names_read(template: Any) -> set[str]:
    """The variables that the template mentions, which leaves out attributes such as `m.role`."""
    if isinstance(template, dict):
        return set().union(*map(names_read, template.values()))
    try:
        tokens = [token[1:] for token in Environment().lex(template) if token[1] != "whitespace"]
    except TemplateError:  # Rendering it reports the fault.
        return set()
    return {
        name for (_, before), (kind, name) in pairwise(tokens) if kind == "name" and before != "."
    }
