"""Telling a query from the prose around it, where no code block marks it."""

import re

SQL = ("sql", "sqlite")
"""The language names that mark a code block as SQL."""

# In prose, "select" and "with" are words, so a query in small letters must start its line.
_QUERY = re.compile(
    r"(?:\b(?=SELECT|WITH)|^ *(?=select|with))"
    r"(?i:select\s|with\s+(?:recursive\s+)?\w+\s*(?:as\s*)?\()"
    r"(?:'[^']*'|[^;`\n]|\n(?![ \t]*\n))*",
    re.MULTILINE,
)


def is_query(text: str) -> bool:
    """Whether the text starts like a SELECT or WITH query."""
    return bool(_QUERY.match(text))


def last_query(text: str) -> str | None:
    """The last query in the text, up to a semicolon, a backtick or a blank line, or None."""
    queries: list[str] = _QUERY.findall(text)
    return queries[-1].strip().removesuffix(".") if queries else None
