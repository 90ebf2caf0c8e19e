"""Several ranks against one process. Ranks are slow to start, so each launch trains many times."""

import sys
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import cloudpickle
import pytest
import torch

from nightschool.config.general import Lora
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.scorer import ScorerSettings
from nightschool.config.stages.training import PreferSettings, SftSettings
from nightschool.core import console
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.preferences import Preference
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model
from nightschool.models.scorer import as_classifier
from nightschool.models.scorer_format import ScorerDescription, ScorerFormat
from nightschool.rollouts.preference_pairs import written_pair
from nightschool.training.dev_checks import DevChecks, DevSet
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.distill.on_policy import distill_on_policy
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.dpo import train_on_pairs
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.train import train_rl
from nightschool.training.scorer.rows import ScorerRows
from nightschool.training.scorer.train import train_scorer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.examples import encode
from nightschool.types.problem import Problem
from nightschool.types.steps import LabelledGroup, LabelledResponse

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # A rank cannot import this file.

UNEVEN = {"learning_rate": 1e-4, "epochs": 1.0, "batch_size": 7}
"""Fifteen rows make steps of 7, 7 and 1."""

RL = {"learning_rate": 1e-4, "steps": 2, "problems_per_step": 5, "rollouts": 3, "max_tokens": 24}


@dataclass
class Trainings:
    """Each gives the trained model and its history."""

    base: Checkpoint
    teacher: Checkpoint
    chat: ChatFormat
    problems: list[Problem]

    def sft(self, runtime, saved, trainer=CompletionTrainer, **changes):
        model, settings = load_model(self.base), SftSettings(**UNEVEN, **changes)
        traces = [{"question": p.question, "response": p.solution} for p in self.problems]
        examples = [encode(trace, self.chat) for trace in traces]
        return model, fine_tune(model, self.chat, examples, settings, runtime, 0, trainer, saved)

    def checked(self, runtime, saved):
        """Dev's solutions are not like the training rows, so an early step has the least loss."""
        changes = {"dev_every": 1, "dev_max_tokens": 24, "keep": "loss"}
        changes |= {"learning_rate": 2e-3, "schedule": "constant"}
        model, settings = load_model(self.base), SftSettings(**UNEVEN | changes)
        rows = [{"question": p.question, "response": p.solution} for p in self.problems]
        dev = DevSet(self.problems[:5], [encode(row, self.chat) for row in rows[::5]])
        examples = [encode(row | {"response": "zzz"}, self.chat) for row in rows]
        checks = DevChecks(dev, self.chat, Graders(Path()), settings, runtime)
        how = settings, runtime, 0, CompletionTrainer, saved, checks
        history = fine_tune(model, self.chat, examples, *how)
        assert checks.kept_step < len(history)
        return model, history

    def dft(self, runtime, saved):
        return self.sft(runtime, saved, trl={"loss_type": "dft"})

    def lora(self, runtime, saved):
        return self.sft(runtime, saved, lora=Lora())

    def logits(self, runtime, saved):
        trainer = partial(DistillationTrainer, load_model(self.teacher), DistillSettings())
        return self.sft(runtime, saved, trainer)

    def on_policy(self, runtime, saved):
        models = load_model(self.base), load_model(self.teacher)
        settings = DistillSettings(**UNEVEN, max_tokens=24)
        return models[0], distill_on_policy(
            *models, self.chat, self.problems, settings, runtime, 0, saved
        )

    def prefer(self, runtime, saved, pre_dpo=False):
        rows = [Preference(p.question, p.solution, "\\boxed{77}") for p in self.problems]
        pairs = [written_pair(row, self.chat) for row in rows]
        settings = PreferSettings(**UNEVEN, label_weight=0.5, pre_dpo=pre_dpo)
        return train_on_pairs(self.base, self.chat, pairs, settings, runtime, 0, saved)

    def pre_dpo(self, runtime, saved):
        return self.prefer(runtime, saved, pre_dpo=True)

    def process(self, runtime, saved, kind="process"):
        settings = ScorerSettings(**UNEVEN, kind=kind)
        form = ScorerFormat(self.chat, ScorerDescription(system="", **dict(settings)))
        wrong = LabelledResponse(("a", "b"), (None, False))
        groups = (
            LabelledGroup(p.messages, (LabelledResponse((p.solution, "c"), (True, True)), wrong))
            for p in self.problems
        )
        rows = ScorerRows.of(groups, form, settings)
        return train_scorer(self.base, form, rows, settings, runtime, 0, saved)

    def outcome(self, runtime, saved):
        return self.process(runtime, saved, "outcome")

    def pairwise(self, runtime, saved):
        return self.process(runtime, saved, "pairwise")

    def dapo(self, runtime, saved, **changes):
        model, settings = load_model(self.base), RlSettings(**RL, **changes)
        shown = [{"question": p.question, "response": p.solution} for p in self.problems]
        pool, dev = (
            RlProblems(self.problems, demonstrations=shown),
            [Problem("1 + 2 + 3", "77")],
        )  # A tie keeps the last step.
        scoring = Graders(Path()), Workspace(Path())
        return model, train_rl(
            model, self.chat, pool, *scoring, settings, runtime, 0, saved, dev
        ).history

    def grpo(self, runtime, saved):
        return self.dapo(runtime, saved, method="grpo", select="posterior", kl=0.1, updates=2)

    def tba(self, runtime, saved):
        return self.dapo(runtime, saved, method="tba", entropy_bonus=1.0, sft_term={}, updates=2)

    def asynchronous(self, runtime, saved):
        return self.dapo(runtime, saved, asynchronous={})

    def run(self, name, runtime, folder: Path | None = None):
        before = console.tally["generated"]
        model, history = getattr(self, name)(runtime, folder and Checkpoints(folder, seconds=0))
        return Trained(weights(model), history, console.tally["generated"] - before)


@dataclass
class Trained:
    weights: torch.Tensor
    history: list[dict[str, float]]
    samples: int

    def check_against(self, alone, start):
        """Adam hides the scale of a gradient from the weights, so its norm is compared too."""
        for name in ("loss", "grad_norm", "reward", "rollouts", "dev_accuracy", "dev_loss"):
            ours, theirs = ([step.get(name, 0) for step in run.history] for run in (self, alone))
            assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5), name
        assert (self.weights - alone.weights).norm() < 1e-3 * (alone.weights - start).norm()


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def ranks(processes, sharding="ddp"):
    training = {"processes": processes, "sharding": sharding}
    return RuntimeSettings(device="cpu", micro_batch_size=8 // processes // 2, training=training)


@pytest.fixture
def trainings(tiny, tiny_teacher, chat, problems):
    """Solutions differ in length, or a mean over rows would pass for a mean over tokens."""
    uneven = [
        Problem(p.question, p.answer, solution=p.solution[n % 5 * 2 :])
        for n, p in enumerate(problems[:15])
    ]
    return Trainings(tiny, tiny_teacher, chat, uneven)


SOME = {"sft": "ddp", "prefer": "ddp", "logits": "fsdp", "on_policy": "ddp", "dapo": "fsdp"}
CONTROLS = [("checked", "ddp"), ("checked", "fsdp"), ("dft", "fsdp"), ("tba", "fsdp")]
SCORERS = [*product(("process", "outcome", "pairwise"), ("ddp", "fsdp"))]
ALL = product(
    ("sft", "lora", "pre_dpo", "logits", "on_policy", "dapo", "grpo", "tba", "asynchronous"),
    ("ddp", "fsdp"),
)


@pytest.mark.parametrize(
    ("processes", "cases"),
    [
        pytest.param(2, [*SOME.items(), *CONTROLS], marks=pytest.mark.slow),
        pytest.param(3, [*ALL, *CONTROLS], marks=pytest.mark.acceptance),
        pytest.param(2, SCORERS, marks=pytest.mark.acceptance),
    ],
    ids=["two", "three", "scorers"],
)
def test_ranks_train_as_one_process_does(processes, cases, trainings, tiny, runtime, tmp_path):
    def train():
        return [trainings.run(name, ranks(processes, sharding)) for name, sharding in cases]

    together = on_ranks(train, Workspace(tmp_path), ranks(processes))
    alone = {name: trainings.run(name, runtime) for name in dict(cases)}
    for (name, sharding), trained in zip(cases, together, strict=True):
        print(name, sharding)
        start = load_model(tiny)
        start = as_classifier(start, 0) if name in ("outcome", "pairwise") else start
        trained.check_against(alone[name], weights(start))
        assert trained.samples == alone[name].samples


@pytest.mark.slow
def test_a_checkpoint_fits_any_ranks(trainings, tiny, runtime, tmp_path, capsys):
    """A finished run leaves behind the checkpoint before its last step."""
    names, start = ("sft", "dapo", "checked"), weights(load_model(tiny))
    alone = {name: trainings.run(name, runtime, tmp_path / "alone" / name) for name in names}

    def train():
        for name in names:
            trainings.run(name, ranks(2, "fsdp"), tmp_path / "sharded" / name)
        return {
            (name, sharding): trainings.run(name, ranks(2, sharding), tmp_path / "alone" / name)
            for name in names
            for sharding in ("ddp", "fsdp")
        }

    resumed = on_ranks(train, Workspace(tmp_path), ranks(2))
    for name in names:
        resumed[name, "alone"] = trainings.run(name, runtime, tmp_path / "sharded" / name)
    assert capsys.readouterr().err.count("Resuming after step") == len(resumed)
    for (name, _), trained in resumed.items():
        trained.check_against(alone[name], start)


@pytest.mark.acceptance
def test_fsdp_leaves_each_rank_half_of_the_optimisers_state(trainings, tmp_path):
    class Measuring(Checkpoints):
        def on_step_end(self, args, state, control, optimizer, **kwargs):
            moments = [each["exp_avg"] for each in optimizer.state.values()]
            self.share = sum(m.to_local().numel() for m in moments) / sum(map(torch.numel, moments))

    def share():
        trainings.sft(ranks(2, "fsdp"), measuring := Measuring(tmp_path, 0))
        return measuring.share

    assert on_ranks(share, Workspace(tmp_path), ranks(2)) == pytest.approx(0.5, abs=0.01)
