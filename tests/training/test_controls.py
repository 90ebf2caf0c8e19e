"""The optimiser's settings and TRL's arguments, each through the trainers that take it."""

import math
import re
import subprocess
import sys
from dataclasses import fields
from functools import partial

import pytest
import torch
from rich.console import Console
from trl import DistillationConfig, DPOConfig, GRPOConfig, RewardConfig, SFTConfig

from nightschool.config.settings import parse_settings
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.scorer import ScorerSettings
from nightschool.config.stages.training import PreferSettings, SftSettings
from nightschool.config.stages.trl_arguments import PASSED
from nightschool.core import console
from nightschool.core.errors import InputError
from nightschool.data.ingest.preferences import Preference
from nightschool.models.io import load_model
from nightschool.rollouts.preference_pairs import written_pair
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.distill.on_policy import distill_on_policy
from nightschool.training.dpo import train_on_pairs
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.train import train_rl
from nightschool.training.scorer.train import train_scorer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints

from .scorer_parts import form_of, rows_of

RATE = 1e-3
FOUR_STEPS = {"learning_rate": RATE, "epochs": 1.0, "batch_size": 2}
CONFIGS = {
    "text": SFTConfig,
    "logits": SFTConfig,
    "on_policy": DistillationConfig,
    "dpo": DPOConfig,
    "scorer": RewardConfig,
    "grpo": GRPOConfig,
}
UNUSUAL = {
    "max_grad_norm": 1e-3,
    "adam_beta1": 0.5,
    "adam_beta2": 0.5,
    "adam_epsilon": 1e-3,
    "neftune_noise_alpha": 5.0,
    "loss_type": "dft",
    "epsilon": 1e-4,
    "epsilon_high": 1e-4,
}


class Watched(Checkpoints):
    """Saves nothing, and notes the rate of each step."""

    def __init__(self, folder):
        super().__init__(folder, math.inf)
        self.rates = []

    def on_pre_optimizer_step(self, args, state, control, optimizer, **kwargs):
        self.rates.append(optimizer.param_groups[0]["lr"] / RATE)
        self.run_name = args.run_name


@pytest.fixture
def train(tiny, tiny_teacher, chat, problems, examples, graders, here, runtime, tmp_path):
    def train(loss, **changes):
        model, run = load_model(tiny), Watched(tmp_path)
        if loss == "text":
            settings = SftSettings(**FOUR_STEPS | changes)
            fine_tune(model, chat, examples[:8], settings, runtime, 0, checkpoints=run)
        elif loss == "logits":
            settings = DistillSettings(**FOUR_STEPS | changes)
            trainer = partial(DistillationTrainer, load_model(tiny_teacher), settings)
            fine_tune(model, chat, examples[:8], settings, runtime, 0, trainer, run)
        elif loss == "on_policy":
            settings = DistillSettings(**FOUR_STEPS | changes, method=loss, max_tokens=4)
            teacher = load_model(tiny_teacher)
            distill_on_policy(model, teacher, chat, problems[:8], settings, runtime, 0, run)
        elif loss == "dpo":
            rows = (Preference(each.question, each.solution, "77") for each in problems[:8])
            pairs = [written_pair(row, chat) for row in rows]
            settings = PreferSettings(**FOUR_STEPS | changes)
            model, _ = train_on_pairs(tiny, chat, pairs, settings, runtime, 0, run)
        elif loss == "scorer":
            settings = ScorerSettings(**FOUR_STEPS | changes)
            rows = rows_of(chat, problems[:4], settings)
            model, _ = train_scorer(tiny, form_of(chat, settings), rows, settings, runtime, 0, run)
        else:
            sizes = {"steps": 1, "problems_per_step": 8, "rollouts": 8, "max_tokens": 24}
            settings = RlSettings(learning_rate=RATE, method="grpo", **sizes, **changes)
            pool = RlProblems(problems[:8])
            train_rl(model, chat, pool, graders, here, settings, runtime, 0, run)
        run.weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        return run

    return train


@pytest.mark.parametrize(
    ("loss", "changes", "rates"),
    [
        ("text", {}, [1, 0.75, 0.5, 0.25]),
        ("text", {"schedule": "cosine"}, [1, 0.8536, 0.5, 0.1464]),
        ("text", {"schedule": "constant", "warmup": 0.5}, [0, 0.5, 1, 1]),
        ("dpo", {"schedule": "cosine", "warmup": 0.25}, [0, 1, 0.75, 0.25]),
        ("on_policy", {"schedule": "constant", "warmup": 0.5}, [0, 0.5, 1, 1]),
        ("grpo", {}, [1, 1, 1, 1]),
        ("grpo", {"schedule": "linear"}, [1, 0.75, 0.5, 0.25]),
    ],
)
def test_the_learning_rate_follows_the_schedule(loss, changes, rates, train):
    assert train(loss, **changes).rates == pytest.approx(rates, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "first"), [("text", 0), ("on_policy", 1)])
def test_only_on_policy_distillation_has_no_warm_up_unless_asked(loss, first, train):
    assert train(loss, epochs=2.5, batch_size=1).rates[0] == first


@pytest.mark.parametrize(
    "loss",
    [pytest.param(each, marks=() if each == "text" else pytest.mark.slow) for each in PASSED],
)
def test_weight_decay_and_every_argument_for_trl_take_effect(loss, train):
    plain = train(loss, trl={"run_name": "tuesday"})
    assert plain.run_name == "tuesday"
    assert train(loss).weights.equal(plain.weights)
    assert train(loss, weight_decay=20.0).weights.norm() < 0.995 * plain.weights.norm()
    shown_once = () if loss == "text" else ("adam_beta1", "adam_beta2", "adam_epsilon")
    for name in PASSED[loss].keys() - {"run_name", *shown_once}:
        changed = train(loss, trl={name: UNUSUAL[name]})
        assert not torch.allclose(changed.weights, plain.weights), name


@pytest.mark.parametrize("loss", PASSED)
def test_every_argument_is_one_of_trls(loss):
    assert PASSED[loss].keys() <= {field.name for field in fields(CONFIGS[loss])}


@pytest.mark.parametrize(
    ("section", "values", "message"),
    [
        ("sft", {"trl": {"max_gradnorm": 1}}, r"sft: trl.max_gradnorm .* meant max_grad_norm"),
        ("sft", {"trl": {"max_grad_norm": "0.5"}}, "is '0.5', and should be a valid number"),
        ("sft", {"trl": {"max_grad_norm": True}}, "should be a valid number"),
        ("sft", {"trl": {"adam_beta1": 1}}, "should be less than 1"),
        ("sft", {"trl": {"warmup_ratio": 0.1}}, "Use this stage's warmup"),
        ("sft", {"trl": {"eval_steps": 5}}, "Use this stage's dev_every"),
        ("rl", {"trl": {"beta": 0.1}}, "Use this stage's kl"),
        ("prefer", {"trl": {"beta": 0.1}}, "Use this stage's beta"),
        ("sft", {"trl": {"push_to_hub": True}}, "release.store"),
        ("sft", {"trl": {"output_dir": "out"}}, "release.store"),
        ("sft", {"trl": {"packing": True}}, "takes effect here. Those are max_grad_norm, "),
        ("distill", {"trl": {"loss_type": "dft"}}, "Use this stage's method"),
        ("prefer", {"lora": {"dropout": 0.1}}, "prefer: lora.dropout must be 0"),
        ("rl", {"lora": {"dropout": 0.1}}, "rl: lora.dropout must be 0"),
        ("distill", {"method": "on_policy", "lora": {"dropout": 0.1}}, "dropout must be 0"),
    ],
)
def test_what_would_be_ignored_is_refused_with_the_cure(section, values, message):
    with pytest.raises(InputError, match=message):
        parse_settings({section: values}, "params.yaml")


def test_checking_the_arguments_imports_no_torch():
    code = (
        "import sys; from nightschool.config.stages.training import SftSettings;"
        "SftSettings(trl={'max_grad_norm': 0.5}); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_log_shows_the_loss(train, monkeypatch, capsys):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0)
    train("dpo")
    assert re.search(r"training 2/4, \d+ s left, loss \d\.\d{4}\n", capsys.readouterr().err)


def test_the_bar_shows_the_loss(train, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "console", Console(stderr=True, force_terminal=True, width=100))
    train("grpo")
    assert re.search(r"left, loss -?\d\.\d{4}, reward \d\.\d{4}", capsys.readouterr().err)
