from dataclasses import replace
from functools import partial

import pytest
import torch
from trl import GRPOTrainer

from nightschool.config.training import Lora, RlSettings
from nightschool.engines.embedded import EmbeddedEngine
from nightschool.engines.engine import Sample
from nightschool.errors import NightschoolError
from nightschool.grading.verdict import Verdict
from nightschool.models.folder import load_model
from nightschool.training.grpo import RolloutTrainer, reinforce
from nightschool.training.objectives import METHODS, reward

SHORT = RlSettings(learning_rate=1e-4, steps=2, problems_per_step=8, rollouts=4, max_tokens=24)


def test_rl_raises_held_out_accuracy(tiny, chat, problems, runtime, accuracy):
    model = load_model(tiny)
    before = accuracy(model)
    settings = RlSettings(learning_rate=1e-4, steps=40, max_tokens=24)
    history = reinforce(model, chat, problems, settings, runtime, seed=0)
    assert accuracy(model) > before + 0.08
    # These come from our override, so they go missing if TRL stops calling it.
    assert all(0 < step["informative"] <= 1 for step in history)


def test_rl_trains_an_adapter_and_merges_it(tiny, chat, problems, runtime):
    model, start = load_model(tiny), load_model(tiny).state_dict()
    reinforce(model, chat, problems, SHORT.model_copy(update={"lora": Lora()}), runtime, seed=0)
    changed = {name for name, value in model.state_dict().items() if not value.equal(start[name])}
    assert changed == {name for name in start if name.endswith("_proj.weight")}


def test_fewer_problems_than_a_step_takes_get_fresh_rollouts(tiny, chat, problems, runtime):
    assert len(reinforce(load_model(tiny), chat, problems[:3], SHORT, runtime, seed=0)) == 2


def test_the_micro_batch_does_not_change_the_gradient(tiny, chat, problems, runtime):
    def norms(size):
        smaller = runtime.model_copy(update={"micro_batch_size": size})
        history = reinforce(load_model(tiny), chat, problems, SHORT, smaller, seed=0)
        return [step["grad_norm"] for step in history]

    assert norms(2) == pytest.approx(norms(32), rel=1e-3)


def test_rl_without_any_signal_is_a_failure(tiny, chat, problems, runtime):
    never_finishing = SHORT.model_copy(update={"max_tokens": 2})
    with pytest.raises(NightschoolError, match="all earn the same reward"):
        reinforce(load_model(tiny), chat, problems, never_finishing, runtime, seed=0)


@pytest.mark.parametrize("method", METHODS)
def test_leaving_out_zero_advantages_keeps_the_gradient(method, tiny, chat, problems, runtime):
    model, settings = (
        load_model(tiny),
        SHORT.model_copy(update={"method": method, "temperature": 1.3}),
    )
    engine = EmbeddedEngine(model, chat, 64)
    trainer = RolloutTrainer(model, lambda *_: engine, chat, problems, settings, runtime, seed=0)
    trainer.current_gradient_accumulation_steps = 1
    model.train()
    batch = trainer._generate_and_score_completions([{"problem": n // 4} for n in range(64)])
    assert 0 < batch["advantages"].count_nonzero() < 64

    ours = torch.autograd.grad(trainer.compute_loss(model, batch), model.parameters())
    scoring = "_get_per_token_logps_and_entropies"
    setattr(trainer, scoring, partial(getattr(GRPOTrainer, scoring), trainer))
    trls = torch.autograd.grad(GRPOTrainer.compute_loss(trainer, model, batch), model.parameters())
    torch.testing.assert_close(ours, trls, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize(
    ("method", "rewards", "expected"),
    [
        ("grpo", [1, 0, 0, 0], [1.5, -0.5, -0.5, -0.5]),
        ("dr_grpo", [1, 0, 0, 0], [0.75, -0.25, -0.25, -0.25]),
        ("dr_grpo", [1, None, 0], [0.5, 0, -0.5]),
        ("grpo", [0.1, 0.1, 0.1], [0, 0, 0]),
        ("grpo", [None, 1], [0, 0]),
    ],
)
def test_advantages(method, rewards, expected):
    assert METHODS[method].advantages(rewards) == expected


def test_rewards():
    ended = Sample((1,), "", "stop")
    assert reward(ended, Verdict(1, "7", ""), 0.25) == 1.25
    assert reward(ended, Verdict(0, "8", ""), 0.25) == 0.25
    assert reward(ended, Verdict(0, None, ""), 0.25) == 0
    assert reward(replace(ended, finish="length"), Verdict(1, "7", ""), 0.25) == 0
    assert reward(ended, Verdict(0, "7", "", failed=True), 0.25) is None
