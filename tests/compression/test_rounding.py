"""The rounding in the training loop, against what the exporters really write."""

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.quantize import quantize_model
from nightschool.compression.rounding import Rounding, StraightThrough
from nightschool.config.general import Lora
from nightschool.models.io import CPU, load_model, save_model
from nightschool.training.trainer.lora import Adapter

SCHEMES = ["Q4_0", "W4A16", "W4A16_ASYM"]
WEIGHT, IN_GGUF = "model.layers.0.mlp.down_proj.weight", "blk.0.ffn_down.weight"
TOKENS = torch.arange(40, 60)[None]


@pytest.fixture
def model(chat):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 192, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(chat.tokenizer), num_hidden_layers=1, **shape)
    return AutoModelForCausalLM.from_config(config).eval()


def exported(model, chat, scheme, dtype, folder):
    """A matrix as the exported file holds it, after the model has been saved as a student is."""
    student = load_model(save_model(model, chat, folder / "student", dtype), dtype=dtype)
    if scheme == "Q4_0":
        write_gguf(student, chat, scheme, folder / "model.gguf")
        (tensor,) = (t for t in gguf.GGUFReader(folder / "model.gguf").tensors if t.name == IN_GGUF)
        return torch.from_numpy(gguf.dequantize(tensor.data, tensor.tensor_type))
    quantize_model(student, chat, [], scheme, "rtn", dtype)
    return load_model(save_model(student, chat, folder / "quantized", dtype)).get_parameter(WEIGHT)


def test_q4_0_by_hand():
    row = torch.tensor([[-1.0, 0.25, 2.0, -2.0, 0.3, 0.4, *[0.0] * 26]])
    rounded = Rounding("Q4_0", 32, torch.float32)(row)
    # The first extreme, 2, is -8 steps of -0.25. The other is 8 steps, of which 7 can be stored.
    assert rounded[0, :6].tolist() == [-1.0, 0.25, 2.0, -1.75, 0.25, 0.5]
    assert Rounding("Q4_0", 32, torch.float32)(0 * row).equal(0 * row)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_file_holds_exactly_the_weights_that_were_trained(scheme, dtype, model, chat, tmp_path):
    rounding, weight = Rounding.of(model, scheme, dtype), model.get_parameter(WEIGHT)
    trained = rounding(weight.data)
    error = (weight - trained).norm()
    assert error > 0.05 * weight.norm()

    rounding.settle(model)
    assert (weight - trained).norm() < (0.05 if scheme == "Q4_0" else 0.4) * error
    assert exported(model, chat, scheme, dtype, tmp_path).equal(trained)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_settled_model_can_learn_again_from_small_updates(scheme, model):
    rounding, weight = Rounding.of(model, scheme, torch.bfloat16), model.get_parameter(WEIGHT)
    rounding.settle(model)
    trained = rounding(weight.data)
    update = 0.03 * weight.data.std() * torch.randn_like(weight).sign()

    def flipped():
        return ((rounding(weight.data + update) - trained).abs() > 4 * update.abs()).float().mean()

    settled = flipped()
    rounding.unsettle(model, seed=0)
    assert rounding(weight.data).equal(trained)
    assert flipped() > max(0.05, 3 * settled)


@pytest.mark.parametrize("lora", [None, Lora(rank=2)])
def test_a_step_computes_with_rounded_weights_and_then_restores_the_others(lora, model):
    rounding, weight = Rounding.of(model, "Q4_0", torch.float32), model.get_parameter(WEIGHT)
    adapter = lora and Adapter(model, lora, CPU)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.01)
    callback, unrounded = StraightThrough(rounding), weight.data.clone()
    plain = model(TOKENS).logits

    callback.on_step_begin(None, None, None, model=adapter.policy if lora else model)
    in_step = model(TOKENS).logits
    callback.on_pre_optimizer_step(None, None, None)
    assert weight.equal(unrounded)

    if lora:
        adapter.merge()
    rounding.settle(model)
    assert torch.allclose(model(TOKENS).logits, in_step, atol=1e-3)
    assert not torch.allclose(plain, in_step, atol=1e-2)
