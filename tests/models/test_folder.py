import os
import shutil
import stat

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, round_without_bias, save_model, stored_dtype


def test_a_saved_model_answers_through_transformers_alone(tiny_teacher, chat, tmp_path):
    saved = save_model(load_model(tiny_teacher), chat, tmp_path, torch.bfloat16)
    assert stored_dtype(saved) == torch.bfloat16
    assert load_model(saved).dtype == torch.float32

    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    messages = [{"role": "user", "content": "1 + 2 + 3"}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert tokenizer.decode(model.generate(**prompt, max_new_tokens=40)[0]).endswith("}<|end|>")


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_every_saved_file_is_as_readable_as_the_umask_allows(umask, mode, tiny, chat, tmp_path):
    before = os.umask(umask)
    try:
        save_model(load_model(tiny), chat, tmp_path, torch.float32)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {mode}


def test_an_update_too_small_for_bf16_survives_on_average():
    weights = torch.tensor([1.0005, -1.0005, 1.0]).repeat(100_000, 1)
    assert weights.bfloat16().float().abs().eq(1).all()
    rounded = round_without_bias(weights, torch.bfloat16)
    assert rounded.double().mean(0).tolist() == pytest.approx([1.0005, -1.0005, 1.0], abs=3e-5)
    assert rounded[:, 2].eq(1).all()


def test_half_of_a_rounded_update_is_still_half_when_rounded_again():
    start = torch.ones(100_000)
    trained = round_without_bias(start + 0.001, torch.bfloat16).float()
    merged = round_without_bias((start + trained) / 2, torch.bfloat16).float()
    assert (merged - start).sum() / (trained - start).sum() == pytest.approx(0.5, abs=0.02)


def test_weights_that_are_not_finite_are_not_saved(tiny, chat, tmp_path):
    model = load_model(tiny)
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(NightschoolError, match="no longer finite"):
        save_model(model, chat, tmp_path, torch.float32)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.unlink(), "lacks its weights"),
        (lambda file: file.write_bytes(b"cut short"), "does not load"),
        (lambda file: save_file(dict(list(load_file(file).items())[:-1]), file), "lacks 1 of"),
    ],
)
def test_a_damaged_model_is_refused(damage, cause, tiny, tmp_path):
    shutil.copytree(tiny.location, tmp_path / "model")
    damage(tmp_path / "model/model.safetensors")
    with pytest.raises(InputError, match=cause):
        load_model(Checkpoint(str(tmp_path / "model"), None, ""))
