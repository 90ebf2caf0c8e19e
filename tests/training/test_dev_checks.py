from dataclasses import replace

import pytest
import torch

from nightschool.config.general import Lora
from nightschool.config.stages.training import SftSettings
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.io import load_model
from nightschool.training import dev_checks
from nightschool.training.dev_checks import DevChecks, DevSet
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.examples import encode
from nightschool.types.problem import Problem

FIVE_STEPS = {"learning_rate": 2e-3, "schedule": "constant", "epochs": 1.0, "batch_size": 4}
DROPOUT = Lora(dropout=0.1)


@pytest.fixture
def dev(problems):
    return problems[-12:]


@pytest.fixture
def train(tiny, chat, problems, dev, graders, runtime):
    """Trains on nonsense, so that the loss on dev rises from the start."""
    rows = [encode({"question": each.question, "response": "zzz"}, chat) for each in problems[:20]]

    def train(dev=dev, checkpoints=None, **changes):
        settings = SftSettings(**FIVE_STEPS | {"dev_every": 2, "dev_max_tokens": 24} | changes)
        checks = settings.dev_every and DevChecks(
            DevSet.of(dev, chat, graders, settings), chat, graders, settings, runtime
        )
        model, how = load_model(tiny), {"checkpoints": checkpoints, "checks": checks}
        history = fine_tune(model, chat, rows, settings, runtime, 0, **how)
        return model, history, checks and checks.kept_step

    return train


@torch.no_grad()
def loss_of(model, examples):
    nats = tokens = 0
    for example in examples:
        ids, labels = (torch.tensor([example[key]]) for key in ("input_ids", "labels"))
        count = (labels != NO_LOSS).sum().item()
        nats, tokens = nats + count * model.eval()(ids, labels=labels).loss.item(), tokens + count
    return nats / tokens


@pytest.mark.parametrize("lora", [None, DROPOUT], ids=["full", "lora"])
def test_the_weights_with_the_least_loss_are_kept(lora, train, dev, chat, graders):
    model, history, kept = train(keep="loss", lora=lora)

    losses = {step["step"]: step["dev_loss"] for step in history if "dev_loss" in step}
    assert list(losses) == [2, 4, 5] == [step["step"] for step in history if "dev_accuracy" in step]
    assert kept == min(losses, key=losses.get) < 5
    examples = DevSet.of(dev, chat, graders, SftSettings()).examples
    assert loss_of(model, examples) == pytest.approx(losses[kept], rel=1e-4)


def test_the_most_accurate_weights_are_kept(train, monkeypatch):
    scores = iter([0.25, 0.5, 0.25])
    monkeypatch.setattr(dev_checks, "greedy_accuracy", lambda *_, **__: next(scores))
    assert train()[2] == 4


def test_the_untrained_weights_of_a_warm_ups_first_step_are_not_kept(train):
    assert train(keep="loss", dev_every=1, warmup=0.4, dev_problems=2)[2] == 2


def test_checks_leave_training_as_it_was(train, monkeypatch):
    sample = dev_checks.greedy_accuracy

    def drawing_numbers(*args, **kwargs):
        torch.rand(1)
        return sample(*args, **kwargs)

    monkeypatch.setattr(dev_checks, "greedy_accuracy", drawing_numbers)
    checked, _, kept = train(keep="last", lora=DROPOUT)
    plain, _, _ = train(dev_every=None, lora=DROPOUT)
    assert kept == 5
    torch.testing.assert_close(checked.state_dict(), plain.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "lora",
    [None, pytest.param(Lora(dropout=0.1, frozen_bits=4), marks=pytest.mark.slow)],
    ids=["full", "qlora"],
)
def test_a_resumed_run_keeps_the_same_weights(lora, train, tmp_path, capsys):
    """A finished run leaves behind the checkpoint before its last step."""
    first, resumed = (
        train(checkpoints=Checkpoints(tmp_path, 0), keep="loss", lora=lora, dev_problems=4)
        for _ in range(2)
    )
    assert "Resuming after step 4 of 5" in capsys.readouterr().err
    assert resumed[1:] == first[1:]
    assert resumed[2] == 2
    torch.testing.assert_close(resumed[0].state_dict(), first[0].state_dict(), rtol=0, atol=0)


def test_answers_without_solutions_give_an_accuracy_and_no_loss(train, dev):
    answers = [replace(problem, solution=None) for problem in dev]
    last = train(answers, dev_every=9)[1][-1]
    assert ("dev_accuracy" in last, "dev_loss" in last) == (True, False)
    with pytest.raises(InputError, match=r"no dev problem has a worked solution.*keep=accuracy"):
        train(answers, keep="loss")
    with pytest.raises(InputError, match="no problem to grade"):
        train([])


def test_demonstrations_are_chosen_on_by_their_loss(train, dev):
    _, history, kept = train([Problem(p.question, p.solution, grader="none") for p in dev])
    assert ("dev_accuracy" in history[-1], "dev_loss" in history[-1], kept) == (False, True, 2)
