import json
import re
import sys
from pathlib import Path

import pytest

from nightschool.config.settings import parse_whole
from nightschool.core.workspace import Workspace
from nightschool.data.tables import stream_problems
from nightschool.rollouts.episodes import Episode, graded, run_episodes
from nightschool.rollouts.renderers import ServedRenderer
from nightschool.stages import ingest
from nightschool.types.sampling import Sample, Sampling

DOCS = Path(__file__).parents[3] / "docs/environments.md"


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    """Ingests rows as a source with these settings. `code` is written to env.py."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def tasks(rows, code=None, **source):
        if code:
            imports = "from nightschool import InputError, Message, Step\n"
            (tmp_path / "env.py").write_text(imports + code)
            source = {"environment": "env.py:Game"} | source
        (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        data = {"sources": [{"path": "tasks.jsonl"} | source]}
        settings = parse_whole({"model": {"name": "a/b"}, "data": data}, "the test")
        ingest.run(Workspace(tmp_path), settings.data)
        return list(stream_problems(tmp_path / "artifacts/ingest/problems.parquet"))

    return tasks


@pytest.fixture
def guess():
    """The source of the manual's environment."""
    return re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]


class Scripted:
    """An engine whose reply is a function of the conversation's texts."""

    def __init__(self, policy):
        self.policy, self.batches = policy, []

    def generate(self, requests, sampling):
        self.batches.append(len(requests))
        for request in requests:
            reply = self.policy([text for _, text in request.prompt])
            yield request, Sample((), reply, "stop", len(reply))


@pytest.fixture
def play(graders):
    """Plays and grades each problem once. The policy is a function, or the replies in order."""

    def play(problems, policy, max_tokens=1000):
        is_listed = isinstance(policy, list)
        play.engine = Scripted((lambda said: policy[(len(said) - 1) // 2]) if is_listed else policy)
        how = [*map(Episode, problems)], Sampling(max_tokens, 0.0), graders
        played = run_episodes(play.engine, ServedRenderer("", None), *how)
        return graded([played], graders, lenient=False)[0]

    return play
