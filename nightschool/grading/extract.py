"""Finding the answer in a response."""

import re

_TOKEN = re.compile(r"\\boxed\s*\{|\\.|[{}]", re.DOTALL)


def last_boxed(text: str) -> str | None:
    r"""The contents of the last complete `\boxed{}`."""
    found = None
    opened: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        if token[0] == "{" or token[0].startswith(r"\boxed"):
            opened.append(token)
        elif token[0] == "}" and opened and (start := opened.pop())[0] != "{":
            found = text[start.end() : token.start()].strip()
    return found
