"""Narrowing and trimming each family, against results that are known exactly."""

import pytest
import torch

from nightschool.compression.narrow import importance, keep_channels, strongest_channels
from nightschool.compression.student_shape import can_narrow
from nightschool.compression.trim import save_trimmed
from nightschool.core.errors import InputError
from nightschool.models.io import load_model, save_model

from .models import FAMILIES

TOKENS = torch.arange(40, 60)[None]
UNEVEN = ("Qwen3 MoE", "LFM2")


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in UNEVEN])
@torch.no_grad()
def test_narrowing_drops_the_idle_channels_and_changes_no_logit(name, workspace_of, tmp_path):
    family = workspace_of(name)
    model, live = load_model(family.base), []
    assert can_narrow(model.config.to_dict())
    for number, layer in enumerate(model.model.layers):
        layer.mlp.down_proj.weight[:, number % 2 :: 2] = 0
        live.append(list(range(1 - number % 2, 64, 2)))
    before = model(TOKENS).logits

    assert strongest_channels(model, 32, TOKENS.tolist()) == live
    keep_channels(model, live)
    saved = save_model(model, family.chat, tmp_path / "narrow", torch.float32)
    assert saved.config()["intermediate_size"] == 32
    assert torch.allclose(load_model(saved)(TOKENS).logits, before, atol=1e-4)


@torch.no_grad()
def test_a_channel_with_large_weights_that_never_fires_has_no_importance(workspace_of):
    model = load_model(workspace_of("Llama 3").base)
    mlp = model.model.layers[0].mlp
    before = importance(model, TOKENS.tolist())[0]
    mlp.up_proj.weight[0] = 0
    mlp.down_proj.weight[:, :2] *= 3
    after = importance(model, TOKENS.tolist())[0]
    assert (after / before)[:3].tolist() == pytest.approx([0, 9, 1])


@pytest.mark.parametrize("name", UNEVEN)
def test_other_mlps_are_refused_before_training(name, workspace_of):
    with pytest.raises(InputError, match=r"distill\.prune_width=0"):
        workspace_of(name).run("distill", prune_width=0.5)


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_trimming_changes_no_logit_of_a_kept_token(name, workspace_of, tmp_path):
    family = workspace_of(name)
    kept = list(range(1, len(family.chat.tokenizer)))
    trimmed = save_trimmed(family.base, family.base, "", kept, tmp_path / "trimmed")
    before = load_model(family.base)(TOKENS).logits[..., kept]
    assert torch.allclose(load_model(trimmed)(TOKENS - 1).logits, before, atol=1e-5)
