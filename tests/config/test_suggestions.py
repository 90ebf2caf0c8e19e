import pytest

from nightschool.config.settings import Settings
from nightschool.config.suggestions import _ALIASES, _places, suggestion


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("sft.lr", "learning_rate"),
        ("rl.LR", "learning_rate"),
        ("sft.learningRate", "learning_rate"),
        ("sft.learning-rate", "learning_rate"),
        ("sft.learning_rte", "learning_rate"),
        ("sft.bs", "batch_size"),
        ("sft.epoch", "epochs"),
        ("sft.num_train_epochs", "epochs"),
        ("sft.max_steps", "epochs"),
        ("rl.max_steps", "steps"),
        ("sft.max_tokens", "max_length"),
        ("evaluate.max_new_tokens", "max_tokens"),
        ("evaluate.temp", "temperature"),
        ("rl.num_generations", "rollouts"),
        ("difficulty.num_generations", "samples"),
        ("rl.beta", "kl"),
        ("rl.batch_size", "problems_per_step"),
        ("model.model_name_or_path", "name"),
        ("sft.lora.rnak", "rank"),
        ("quantise", "quantize"),
        ("dpo", "prefer"),
        ("curate.splits.validation", "dev"),
        ("data.sources.0.rol", "role"),
        ("rl.rewards.steps.wieght", "weight"),
        ("synthesize.teacher.modle", "model"),
        ("sft.lora_r", "sft.lora.rank"),
        ("data.sources.2.question", "data.sources.2.columns.question"),
        ("data.grader", "data.sources.0.grader"),
        ("sft.gradient_checkpointing", "runtime.gradient_checkpointing"),
        ("sft.per_device_train_batch_size", "runtime.micro_batch_size"),
        ("sft.seed", "seed"),
        ("model.system_prompt", "prompt.system"),
        ("model.lora", "sft.lora or prefer.lora or scorer.lora or rl.lora or distill.lora"),
    ],
)
def test_the_setting_that_was_meant_is_suggested(key, meant):
    assert suggestion(Settings, key.split(".")) == f"Did you mean {meant}?"


@pytest.mark.parametrize("key", ["num_workers", "momentum", "bf16", "", 7])
def test_a_key_like_no_other_gets_the_choices(key):
    assert suggestion(Settings, ["sft", key]).startswith("The choices are enabled, learning_rate")


def test_every_alias_leads_to_a_setting():
    assert set(_ALIASES) <= {place[-1] for place in _places(Settings)}
