import json

import pytest
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from nightschool.compression.budget import TYPES, Budget, file_bytes
from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.quantize import quantize_model
from nightschool.compression.student_shape import StudentPlan, narrowed_width
from nightschool.config.budget import BudgetSettings
from nightschool.config.settings import parse_whole
from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, save_model
from nightschool.models.shape import ModelShape

SMOLLM2 = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "rms_norm_eps": 1e-5,
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}


@pytest.fixture
def plans(tmp_path):
    def plans(megabytes, format="gguf", tokenizer=("merges",), **changes):
        (tmp_path / "config.json").write_text(json.dumps(SMOLLM2 | changes))
        (tmp_path / "tokenizer.json").write_text(json.dumps({"model": dict.fromkeys(tokenizer)}))
        budget = Budget(int(megabytes * 1e6), format)
        return budget.plans(Checkpoint(str(tmp_path), None, ""), lambda: 1000)

    return plans


def planned_bytes(plan, format):
    shape = ModelShape.of(
        SMOLLM2
        | {
            "num_hidden_layers": 30 - round(30 * plan.prune),
            "intermediate_size": 1536 - round(24 * plan.prune_width) * 64,
            "vocab_size": plan.vocabulary or 49152,
        }
    )
    return file_bytes(shape, format, 4 if plan.rounding else 8, itemsize=2)


@pytest.mark.parametrize(("size", "allowed"), [("25%", 500), ("60MB", 6e7), ("1.5 GB", 1.5e9)])
def test_a_size_in_bytes(size, allowed):
    assert BudgetSettings(size=size).allowed_bytes(2000) == allowed


@pytest.mark.parametrize("size", [0.25, 60, "60", "0%", "60mb", "60MiB", "-1MB", "1e2MB"])
def test_a_size_that_could_be_misread_is_refused(size):
    with pytest.raises(InputError, match=r"budget\.size: .* as in 25% or 60MB"):
        parse_whole({"budget": {"size": size}}, "params.yaml")


def test_the_budget_holds_the_gguf_file_if_there_is_one_and_replaces_the_knobs():
    def read(**sections):
        return parse_whole({"budget": {"size": "25%"}, **sections}, "params.yaml")

    assert read().budget.format == "safetensors"
    assert read(quantize={"gguf": "F16"}).budget.format == "gguf"
    assert read(distill={"prune": 0.4}).distill.prune == 0
    assert read().quantize.method == "rtn"
    assert read(distill={"enabled": False}).quantize.method == "gptq"
    with pytest.raises(InputError, match="enable quantize"):
        read(quantize={"enabled": False})
    with pytest.raises(InputError, match="frozen_bits"):
        read(distill={"lora": {"frozen_bits": 4}})


def test_no_more_is_cut_than_the_budget_needs(plans):
    assert plans(150) == [StudentPlan()]
    # 106,168,320 weights at 8.5 bits, 600,064 other bytes and 676 for each token.
    assert plans(120) == [StudentPlan(vocabulary=(120_000_000 - 112_803_840 - 600_064) // 676)]
    assert plans(67.3)[0] == StudentPlan(vocabulary=10_325, rounding="Q4_0")
    assert plans(100)[0] == StudentPlan(rounding="Q4_0")


def test_a_tight_budget_offers_a_narrow_a_shallow_and_an_even_student(plans):
    cuts = {(plan.prune > 0, plan.prune_width > 0) for plan in plans(50) if plan.rounding}
    assert cuts == {(True, False), (False, True), (True, True)}


@pytest.mark.parametrize("format", TYPES)
@pytest.mark.parametrize("megabytes", [30, 45, 67.3, 80, 100])
def test_each_plan_fits_and_a_trimmed_one_fills_the_budget(plans, megabytes, format):
    for plan in plans(megabytes, format):
        spare = megabytes * 1e6 - planned_bytes(plan, format)
        assert 0 <= spare < (1200 if plan.vocabulary else 1e9)
        assert (plan.vocabulary or 49152) >= 3048


def test_only_what_can_be_cut_is_planned(plans):
    assert not any(plan.vocabulary for plan in plans(67.3, tokenizer=()))
    assert not any(plan.prune_width for plan in plans(50, model_type="olmo"))
    assert not any(plan.prune for plan in plans(50, model_type="smollm3"))
    with pytest.raises(InputError, match=r"it takes 21\.0 MB. Raise budget\.size"):
        plans(20)
    with pytest.raises(InputError, match="dense layers"):
        plans(100, num_experts=8)


@pytest.mark.parametrize(("share", "width"), [(0.001, 1472), (0.25, 1152), (0.999, 64)])
def test_a_narrowed_width_suits_the_groups(share, width):
    assert narrowed_width(SMOLLM2, share) == width


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("format", TYPES)
def test_the_planned_size_is_a_close_upper_bound(format, bits, chat, tmp_path):
    shape = {"hidden_size": 192, "intermediate_size": 1024, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 3, "num_key_value_heads": 1}
    config = Qwen2Config(vocab_size=len(chat.tokenizer), **shape, **heads)
    model = AutoModelForCausalLM.from_config(config).bfloat16()
    model = load_model(save_model(model, chat, tmp_path / "source", model.dtype), dtype=model.dtype)
    if format == "gguf":
        write_gguf(model, chat, TYPES[format][bits], tmp_path / "model.gguf")
    else:
        quantize_model(model, chat, [], TYPES[format][bits], "rtn", torch.bfloat16)
        save_model(model, chat, tmp_path, torch.bfloat16)

    planned = file_bytes(ModelShape.of(config.to_dict()), format, bits, itemsize=2)
    used = Budget(planned, format).record(tmp_path)["used"]
    assert used > 0.95 * planned
    with pytest.raises(NightschoolError, match="more than was planned"):
        Budget(used - 1, format).record(tmp_path)
