from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from nightschool.config.general import Lora
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.training import SftSettings
from nightschool.examples.random_model import SHAPES, shape_config
from nightschool.models.shape import ModelShape


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_counts_the_weights_of_its_model(name):
    config = shape_config(name)
    with torch.device("meta"):
        count = AutoModelForCausalLM.from_config(config).num_parameters()
    assert ModelShape.of(config.to_dict()).weights == pytest.approx(count, rel=0.001)


def four_layers_of(name):
    config = shape_config(name)
    config.num_hidden_layers, config.layer_types = 4, config.layer_types[:4]
    return config


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "card_gb", "checkpointing"),
    [
        (SftSettings(optimizer="adamw_8bit"), 12, False),
        (SftSettings(lora=Lora(frozen_bits=4)), 4, True),
        (DistillSettings(), 10, True),
        (RlSettings(), 16, False),
    ],
    ids=["8bit", "qlora", "distill", "rl"],
)
def test_the_estimate_is_a_little_above_what_the_trainer_takes_on_fake_tensors(
    settings, card_gb, checkpointing, monkeypatch
):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from memory import Job, measure

    teacher = four_layers_of("Qwen2.5-1.5B") if isinstance(settings, DistillSettings) else None
    found = measure(Job("", card_gb, four_layers_of("Qwen3-0.6B"), settings, 8192, 2, teacher))
    assert (found["fits"], found["checkpointing"]) == (True, checkpointing)
    # The estimate allows a gigabyte for a chunk of logits, of which TRL's fused head takes less.
    assert found["peak_gb"] <= found["estimate_gb"] <= 1.4 * found["peak_gb"] + 1
