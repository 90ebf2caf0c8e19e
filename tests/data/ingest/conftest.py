import json

import pytest


@pytest.fixture
def convert(read):
    """The problem that a row gives, or the reason why it is set aside."""

    def convert(row, **settings):
        result = read("a.jsonl", json.dumps(row), **settings)
        return result.problems[0] if result.problems else result.set_aside[0][1]

    return convert


@pytest.fixture
def rows(read):
    """The result of reading these rows as one file."""

    def rows(*rows, **settings):
        return read("a.jsonl", "\n".join(map(json.dumps, rows)), **settings)

    return rows
