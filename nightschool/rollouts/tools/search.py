"""The `search` tool: BM25 over the user's corpus."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from threading import Lock

import numpy as np

from nightschool.config.tools import Search
from nightschool.rollouts.tools.corpus import read_passages
from nightschool.rollouts.tools.tool import Tool

NOTHING = "No passage has any of those words."

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
"""Matches one word. Each Chinese or Japanese character counts as a word."""


class Index:
    def __init__(self, passages: Sequence[str]) -> None:
        import bm25s  # Imported late, because it is slow to import and few runs search.

        self._passages = passages
        self._bm25 = bm25s.BM25()
        self._bm25.index([_words(passage) or [""] for passage in passages], show_progress=False)

    def best(self, query: str, count: int) -> list[str]:
        """The `count` best passages. A tie goes to the earlier one, on every machine."""
        if not (words := _words(query)):
            return []
        scores = self._bm25.get_scores(words)
        matching = np.flatnonzero(scores)
        ranked = matching[np.argsort(-scores[matching], kind="stable")]
        return [self._passages[place] for place in ranked[:count]]


def search_tool(root: Path, settings: Search) -> Tool:
    """Build the tool. The corpus is indexed at the first search, so SFT never pays for that."""
    index, indexing = cache(lambda: Index(read_passages(root, settings.corpus))), Lock()

    def search(query: str) -> str:
        with indexing:
            ready = index()
        return "\n\n".join(ready.best(query, settings.results)) or NOTHING

    return Tool("search", "Gives the passages that best match the query's words.", search)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
