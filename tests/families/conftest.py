from pathlib import Path

import pytest
import torch
import transformers
import yaml

from nightschool.config.settings import read_settings
from nightschool.core.records import read_manifest
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, TRACES, problem_row, write_rows
from nightschool.flows.checks.models import check_before
from nightschool.flows.dvc.template import template_folder
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import named_checkpoint, pass_on, stage_checkpoint
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.types.problem import Problem

from .models import FAMILIES, write_model

GRADER = """
from nightschool import Verdict

def plain(problem, response, lenient=False):
    return Verdict(float(response[:1].isascii() and response != ""), response, "")

def reward(problem, response):
    return plain(problem, response).score
"""
"""A random model's first byte is ASCII about half the time."""

QUESTIONS = ["Why?", "Name a fruit.", "What is the sum of two and three?", "Go on, then."]
SETTINGS = {
    "model": {"name": "base"},
    "prompt": {"system": "Be brief."},
    "data": {"sources": [{"path": "rows.csv", "grader": "graders.py:plain"}]},
    "runtime": {"device": "cpu", "engine": "torch"},
}
MODEL_STAGES = ("sft", "prefer", "rl", "merge", "distill", "quantize")


class FamilyWorkspace:
    """A workspace in which the base model, as it was published, stands for every stage's model."""

    def __init__(self, root, family):
        self.root, self.family, self.workspace = root, family, Workspace(root)
        write_model(family, root / "base")
        (root / "dvc.yaml").write_text((template_folder() / "dvc.yaml").read_text())
        (root / "graders.py").write_text(GRADER)
        (root / "rows.csv").write_text("question,answer\nWhy?,0\n")
        self.problems = [Problem(each, "0", grader="graders.py:plain") for each in QUESTIONS]
        self.traces = [
            {"id": each.id, "question": each.question, "response": f"It is {each.question[::-1]}"}
            for each in self.problems
        ]
        self.workspace.output("curate"), self.workspace.output("synthesize")
        for split in ("train", "dev", "test", "gate", "benchmark"):
            problems = self.problems if split in ("train", "dev", "test") else []
            write_rows(self.workspace.split(split), map(problem_row, problems), PROBLEMS)
        write_rows(self.workspace.traces, self.traces, TRACES)
        self.base = named_checkpoint(self.workspace, "base")
        self.chat = ChatFormat.load(self.base, SETTINGS["prompt"]["system"])
        self._configure({})
        for stage in MODEL_STAGES:
            pass_on(self.workspace, stage, self.base)

    def _configure(self, sections):
        off = {stage: {"enabled": False} for stage in MODEL_STAGES}
        on = {name: SETTINGS.get(name, {}) | each for name, each in sections.items()}
        on |= {name: on[name] | {"enabled": True} for name in on.keys() & off.keys()}
        self.workspace.params.write_text(yaml.safe_dump(SETTINGS | off | on))
        pin.run(self.workspace)
        return read_settings(self.workspace.params)

    def run(self, stage, others=None, **section):
        """Run a stage, after the checks that precede a run's first sample. Gives its manifest."""
        assert stage in STAGES
        settings = self._configure({stage.partition("@")[0]: section, **(others or {})})
        check_before("difficulty", self.workspace, settings)
        run_stage(self.workspace, stage, settings.runtime)
        return read_manifest(self.workspace.artifacts(stage))

    def checkpoint(self, stage):
        return stage_checkpoint(self.workspace, stage)

    def published(self):
        """The base model as transformers alone loads it, with any vision tower."""
        kind = getattr(transformers, self.family.architecture)
        return kind.from_pretrained(self.base.location, dtype=torch.float32).requires_grad_(False)

    def saved(self, stage):
        """A stage's model as transformers alone loads it."""
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            Path(self.checkpoint(stage).location), dtype=torch.float32, output_loading_info=True
        )
        assert not report["missing_keys"]
        assert not report["unexpected_keys"]
        return model.requires_grad_(False)


@pytest.fixture
def workspace_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: FamilyWorkspace(tmp_path, FAMILIES[name])
