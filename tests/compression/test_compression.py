import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from nightschool.compression.merge import merge_models
from nightschool.compression.merge_partners import check_partner
from nightschool.compression.prune import prune
from nightschool.compression.quantize import group_size, quantize_model
from nightschool.config.stages.merge_grid import MergeCandidate
from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, save_model
from nightschool.models.vocabulary import check_student

WEIGHT = "model.layers.0.mlp.up_proj.weight"


def test_pruning_drops_the_idle_layer_and_leaves_a_working_model(chat, tmp_path):
    torch.manual_seed(0)
    kinds = ["full_attention", "full_attention", "sliding_attention"]
    config = Qwen2Config(
        vocab_size=len(chat.tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=2,
        initializer_range=0.3,
        layer_types=kinds,
        use_sliding_window=True,
        sliding_window=3,
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    model.model.layers[1].self_attn.o_proj.weight.data.zero_()
    model.model.layers[1].mlp.down_proj.weight.data.zero_()
    prompt = torch.tensor([chat.prompt("1 + 2 + 3")])
    before = model.generate(prompt, max_new_tokens=8)

    assert prune(model, 0.3, prompt.tolist()) == [1]
    assert model.generate(prompt, max_new_tokens=8).equal(before)
    model.save_pretrained(tmp_path)
    reloaded = load_model(Checkpoint(str(tmp_path), None, ""))
    assert reloaded.config.layer_types == [kinds[0], kinds[2]]
    assert reloaded.generate(prompt, max_new_tokens=8).equal(before)


@pytest.mark.parametrize("method", ["linear", "task_arithmetic", "ties", "dare_ties", "slerp"])
def test_a_merge_lies_between_its_models(method, tiny, tiny_teacher, chat, tmp_path):
    odd = Checkpoint(str(shutil.copytree(tiny_teacher.location, tmp_path / "a+b@c")), None, "odd")
    candidate = MergeCandidate(method, ("base",), 0.75, density=1.0 if "ties" in method else None)
    merged = merge_models(odd, [tiny], tiny, candidate, 0)

    policy, partner = (load_model(each).state_dict()[WEIGHT] for each in (tiny_teacher, tiny))
    off = merged.state_dict()[WEIGHT] - (0.75 * policy + 0.25 * partner)
    assert off.norm() < (0.1 if method == "slerp" else 1e-4) * (policy - partner).norm()
    save_model(merged, chat, tmp_path / "merged", torch.float32)
    assert (tmp_path / "merged/chat_template.jinja").exists()


@pytest.mark.parametrize("method", ["linear", "task_arithmetic", "ties"])
def test_a_group_of_partners_shares_what_the_policy_leaves(method, tiny, tmp_path):
    def moved(step):
        model = load_model(tiny)
        model.get_parameter(WEIGHT).data += step
        model.save_pretrained(tmp_path / str(step))
        return Checkpoint(str(tmp_path / str(step)), None, str(step))

    policy, twice = moved(1), moved(2)
    candidate = MergeCandidate(method, (), 0.25, density=1.0 if method == "ties" else None)
    merged = merge_models(policy, [twice, moved(8), twice], tiny, candidate, 0)
    change = merged.get_parameter(WEIGHT) - load_model(tiny).get_parameter(WEIGHT)
    assert torch.allclose(change, torch.tensor((1 + 2 + 8 + 2) / 4))


@pytest.mark.parametrize(
    ("scheme", "method", "most_bytes"),
    [
        ("W8A16", "gptq", 0.6),
        ("W4A16", "gptq", 0.35),
        ("W4A16_ASYM", "rtn", 0.35),
        ("W4A16", "awq", 0.35),
        ("W8A8", "rtn", 0.6),
        ("FP8", "gptq", 0.6),
    ],
)
def test_a_quantized_model_is_smaller_and_reloads_as_it_was(
    scheme, method, most_bytes, tiny_teacher, chat, tmp_path
):
    original = save_model(load_model(tiny_teacher), chat, tmp_path / "original", torch.bfloat16)
    model = load_model(original)
    calibration = [list(chat.prompt(f"{a} + {b} + 3")) for a in range(3) for b in range(3)]
    probe = torch.tensor(calibration[:1])
    exact = model(probe).logits

    quantize_model(model, chat, calibration, scheme, method, torch.bfloat16)
    calibrated = model(probe).logits
    saved = save_model(model, chat, tmp_path / "quantized", torch.bfloat16)

    assert saved.weights()[0].stat().st_size < most_bytes * original.weights()[0].stat().st_size
    reloaded = load_model(saved)(probe).logits
    assert 0 < (reloaded - exact).norm() < 0.2 * exact.norm()
    assert (reloaded - calibrated).norm() < 0.1 * (reloaded - exact).norm()


@pytest.mark.parametrize(("scheme", "rounded"), [("W8A16", False), ("W8A8", True), ("FP8", True)])
def test_a_reloaded_model_rounds_its_activations_as_its_kernels_would(
    scheme, rounded, tiny, chat, tmp_path
):
    model = load_model(tiny)
    quantize_model(model, chat, [], scheme, "rtn", torch.float32)
    layer = load_model(save_model(model, chat, tmp_path, torch.float32)).model.layers[0].mlp.up_proj
    rows = torch.linspace(-1, 1, layer.in_features)[None, None]
    assert torch.allclose(layer(rows), rows @ layer.weight.T, atol=1e-6) != rounded


def test_the_group_size_divides_every_layer():
    assert group_size("W4A16", {576, 1536}) == 64
    assert group_size("W8A16", {896, 4864}) == 128
    assert group_size("FP8", {128, 100}) is None
    with pytest.raises(InputError, match="width 100"):
        group_size("W4A16", {128, 100})


def test_a_student_or_a_partner_with_other_token_ids_is_refused(tiny, tiny_teacher, tmp_path):
    check_student(tiny, tiny_teacher)
    file = shutil.copytree(tiny.location, tmp_path / "student") / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    file.write_text(json.dumps(tokenizer))
    with pytest.raises(InputError, match="2 tokens differ"):
        check_student(Checkpoint(str(file.parent), None, ""), tiny_teacher)
    with pytest.raises(InputError, match="2 of its tokens differ"):
        check_partner(Checkpoint(str(file.parent), None, ""), tiny_teacher)
