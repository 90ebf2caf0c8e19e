import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from nightschool.config.general import Lora
from nightschool.config.stages.training import SftSettings
from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import CPU, load_model, save_model
from nightschool.models.shape import ModelShape
from nightschool.training.memory import TrainingMemory
from nightschool.training.sft import fine_tune
from nightschool.training.trainer import lora as lora_module
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.lora import (
    Adapter,
    check_adapter,
    load_for_training,
    merged_weights,
)

TOKENS = torch.arange(12)[None]


@pytest.fixture
def with_bf16(monkeypatch):
    monkeypatch.setattr(lora_module, "compute_dtype", lambda _: torch.bfloat16)


def random_model(kind="qwen2"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    config = AutoConfig.for_model(kind, **sizes, **heads, **experts, tie_word_embeddings=True)
    return AutoModelForCausalLM.from_config(config).eval()


def trained(adapter):
    for name, parameter in adapter.policy.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    return adapter.policy.eval()


@pytest.mark.parametrize(("bits", "share"), [(16, 1 / 2), (4, 1 / 8)])
def test_frozen_weights_are_narrow_and_their_rounding_is_never_kept(bits, share, with_bf16):
    model, original = random_model(), random_model()
    adapter = Adapter(model, Lora(frozen_bits=bits), CPU)
    frozen = model.model.layers[0].mlp.up_proj.base_layer.weight
    assert frozen.nbytes == share * original.model.layers[0].mlp.up_proj.weight.nbytes
    assert {p.dtype for p in model.parameters() if p.requires_grad} == {torch.float32}
    adapter.merge()
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["qwen2", "qwen3_moe", "gpt2"])
@pytest.mark.parametrize("bits", [16, 4])
def test_merged_weights_compute_what_the_policy_does(kind, bits):
    policy, plain = (
        trained(Adapter(random_model(kind), Lora(frozen_bits=bits), CPU)),
        random_model(kind),
    )
    before, expected = plain(TOKENS).logits, policy(TOKENS).logits
    weights = dict(merged_weights(policy))
    assert weights.keys() == dict(plain.named_parameters()).keys()
    plain.load_state_dict(weights, strict=False)
    assert not torch.allclose(before, expected, atol=1e-3)
    torch.testing.assert_close(plain(TOKENS).logits, expected)
    assert policy(TOKENS).logits.equal(expected)


@pytest.mark.parametrize("kind", ["qwen2", "qwen3_moe", "gpt2"])
def test_the_merged_model_is_the_policy(kind):
    model = random_model(kind)
    adapter = Adapter(model, Lora(), CPU)
    expected = trained(adapter)(TOKENS).logits
    adapter.merge()
    assert model.state_dict().keys() == random_model(kind).state_dict().keys()
    torch.testing.assert_close(model(TOKENS).logits, expected)


def test_an_update_too_small_for_bf16_survives_on_average(with_bf16):
    model = random_model().bfloat16()
    model.model.layers[0].mlp.up_proj.weight.data.fill_(1)
    adapter = Adapter(model, Lora(rank=1, alpha=1), CPU)
    layer = model.model.layers[0].mlp.up_proj
    layer.lora_A.default.weight.data.fill_(1)
    layer.lora_B.default.weight.data.fill_(2**-10)
    adapter.merge()
    merged = model.model.layers[0].mlp.up_proj.weight
    assert merged.dtype == torch.bfloat16
    assert merged.double().mean().item() - 1 == pytest.approx(2**-10, rel=0.2)


def test_only_a_frozen_model_is_loaded_in_bf16(tiny, chat, runtime, with_bf16, tmp_path):
    narrow = save_model(load_model(tiny), chat, tmp_path / "narrow", torch.bfloat16)
    wide = save_model(load_model(tiny), chat, tmp_path / "wide", torch.float32)
    cases = (narrow, Lora()), (narrow, None), (wide, Lora())
    dtypes = [load_for_training(m, SftSettings(lora=lora), runtime).dtype for m, lora in cases]
    assert dtypes == [torch.bfloat16, torch.float32, torch.float32]


@pytest.mark.parametrize(
    "changes", [{"lora": Lora(frozen_bits=4)}, {"optimizer": "adamw_8bit"}], ids=["qlora", "8bit"]
)
def test_fewer_bits_learn_and_resume(
    changes, tiny, chat, examples, runtime, solution_probability, tmp_path, capsys
):
    settings = SftSettings(learning_rate=1e-3, epochs=1.0, batch_size=32, **changes)
    models = load_model(tiny), load_model(tiny)
    before = solution_probability(models[0])
    for model in models:  # The first run leaves behind the checkpoint before its last step.
        checkpoints = Checkpoints(tmp_path / "checkpoints", seconds=0)
        fine_tune(model, chat, examples, settings, runtime, 0, checkpoints=checkpoints)
    assert "Resuming after step 12 of 13" in capsys.readouterr().err
    assert solution_probability(models[0]) > before + 0.03
    torch.testing.assert_close(*(model.state_dict() for model in models))

    (saved,) = tmp_path.glob("checkpoints/*/optimizer.pt")
    if "optimizer" in changes:
        assert saved.stat().st_size < 4 * models[0].num_parameters()


@pytest.mark.parametrize("bits", [16, 4])
def test_only_the_targets_are_trained(bits, tiny, chat, examples, runtime):
    model, before = load_model(tiny), load_model(tiny).state_dict()
    lora = Lora(targets=["q_proj", "mlp.up_proj"], frozen_bits=bits)
    fine_tune(model, chat, examples[:8], SftSettings(lora=lora), runtime, 0)
    changed = {name for name, now in model.state_dict().items() if not now.equal(before[name])}
    assert changed == {name for name in before if "q_proj" in name or "up_proj" in name}


def test_qlora_packs_the_layers_that_it_does_not_adapt_too():
    model, plain = random_model(), random_model()
    policy = trained(Adapter(model, Lora(targets=["v_proj"], frozen_bits=4), CPU))
    assert model.model.layers[0].mlp.up_proj.weight.dtype == torch.uint8
    weights = dict(merged_weights(policy))
    assert weights.keys() == dict(plain.named_parameters()).keys()
    plain.load_state_dict(weights, strict=False)
    torch.testing.assert_close(plain(TOKENS).logits, policy(TOKENS).logits)


def test_dropout_is_applied(tiny, chat, examples, runtime):
    def norm(dropout):
        settings = SftSettings(lora=Lora(dropout=dropout), epochs=1.0)
        return fine_tune(load_model(tiny), chat, examples[:8], settings, runtime, 0)[0]["grad_norm"]

    assert norm(0.5) != pytest.approx(norm(0.0), rel=0.01)


@pytest.mark.parametrize(
    ("kind", "lora", "message"),
    [
        ("qwen2", Lora(targets=["q_proj", "vproj"]), r"Did you mean v_proj\? The model has q_proj"),
        ("qwen2", Lora(targets=["lm_head"]), "names lm_head, which is no layer"),
        ("gpt2", Lora(targets=["q_proj"]), "The model has c_attn, c_proj, c_fc"),
        ("qwen3_moe", Lora(dropout=0.1), "stacked experts"),
    ],
)
def test_an_adapter_is_checked_without_the_weights(kind, lora, message, tmp_path):
    random_model(kind).config.save_pretrained(tmp_path)
    model = Checkpoint(str(tmp_path), None, kind)
    check_adapter(
        model, Lora(targets=["c_attn" if kind == "gpt2" else "q_proj"], dropout=0.1), "rl"
    )
    with pytest.raises(InputError, match=f"^sft.lora does not suit .*{message}"):
        check_adapter(model, lora, "sft")


@pytest.mark.parametrize("targets", [None, ["q_proj", "v_proj"], ["mlp.down_proj"]])
def test_the_memory_estimate_follows_targets_and_dropout(targets):
    def estimated_and_measured(dropout):
        model, lora = random_model(), Lora(targets=targets, dropout=dropout)
        dense = {key: value for key, value in model.config.to_dict().items() if "expert" not in key}
        shape = ModelShape.of(dense | {"moe_intermediate_size": None})
        memory = TrainingMemory(shape, SftSettings(lora=lora), 4)
        policy, kept = Adapter(model, lora, CPU).policy.train(), {}
        assert memory.gradients == sum(p.nbytes for p in model.parameters() if p.requires_grad)

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        embedded = torch.ones(1, 12, 64, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            policy(inputs_embeds=embedded)
        estimate = memory.one_pass(1, 12, checkpointing=False)
        return torch.tensor([estimate, sum(each.nbytes() for each in kept.values())])

    estimated, measured = estimated_and_measured(0.1) - estimated_and_measured(0.0)
    assert 0 < measured <= estimated <= 3 * measured
