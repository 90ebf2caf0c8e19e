"""Choices with their reasons, and the commented params.yaml that they make."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from nightschool.config.yaml import yaml_codec
from nightschool.core.text import printable

_HEADER = """\
# Chosen by `nightschool init` for this data and this machine.
# Every key has a default, and docs/settings.md lists them all.
seed: 0
"""


class Choice(NamedTuple):
    reasons: Sequence[str]
    """What was chosen and why, a sentence or two for each part. They may quote the user's text."""
    sections: dict[str, Any]
    """The sections of params.yaml that it sets, which no other choice does."""

    @property
    def lines(self) -> list[str]:
        """The reasons, each as one line that is safe in a terminal and in a YAML comment."""
        return [printable(" ".join(reason.split())) for reason in self.reasons]


def params_text(choices: Sequence[Choice]) -> str:
    text = io.StringIO()
    text.write(_HEADER)
    for choice in choices:
        text.write("\n")
        for line in choice.lines:
            parts = textwrap.wrap(line, 98, break_long_words=False, break_on_hyphens=False)
            text.writelines(f"# {part}\n" for part in parts)
        codec = yaml_codec(keep_comments=True)
        codec.representer.ignore_aliases = lambda _: True  # So that `set` changes one place.
        codec.dump(choice.sections, text)
    return text.getvalue()
