import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from nightschool.config.stages.rl import RlSettings
from nightschool.models.io import load_model
from nightschool.training.rl.objective.objective import Objective
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.train import train_rl

from .parts import SHORT, weights

DOCS = Path(__file__).parents[3] / "docs/objectives.md"


@pytest.fixture
def plugins_of_the_docs(tmp_path):
    (tmp_path / "plugins").mkdir()
    for source, name in re.findall(r"```python\n(# (\S+)\n.*?)```", DOCS.read_text(), re.DOTALL):
        (tmp_path / name).write_text(source)


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    """Loading a plug-in adds its workspace to the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def train_set(problems):
    few = [replace(p, source="ab"[n % 2]) for n, p in enumerate(problems[:24])]
    measured = {p.id: (n, 24 - n) for n, p in enumerate(few)}
    shown = [{"question": p.question, "response": p.solution} for p in few]
    return RlProblems(few, measured, {p.id: p.solution for p in few}, shown)


@pytest.fixture
def half_solvable(train_set):
    """No rollout is ever right on a problem of source b."""
    return RlProblems(
        [replace(p, answer="77") if p.source == "b" else p for p in train_set.problems]
    )


@pytest.fixture
def rl(tiny, chat, train_set, runtime, graders, here):
    def rl(train_set=train_set, start=tiny, runtime=runtime, checkpoints=None, dev=(), **changes):
        model, settings = load_model(start), RlSettings.model_validate(SHORT | changes)
        result = train_rl(
            model, chat, train_set, graders, here, settings, runtime, 0, checkpoints, dev
        )
        rl.model, rl.result = model, result
        return result.history

    return rl


@pytest.fixture
def update(rl, tiny):
    """The change of the weights in a run, which has one step unless told otherwise."""

    def update(start=tiny, **changes):
        rl(start=start, **{"steps": 1, "temperature": 1.5, "learning_rate": 3e-4} | changes)
        return weights(rl.model) - weights(load_model(start))

    return update


@pytest.fixture
def trained_on(monkeypatch):
    """Each step's experience, with the `rows` that the trainer was handed for it."""
    seen, rows = [], Objective.rows

    def watched(objective, experience, *arguments):
        seen.append(
            SimpleNamespace(**vars(experience), rows=rows(objective, experience, *arguments))
        )
        return seen[-1].rows

    monkeypatch.setattr(Objective, "rows", watched)
    return seen
