"""Merging, pruning and quantizing each family, against results that are known exactly."""

import json
import threading
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

from nightschool.compression import quantize
from nightschool.compression.merge import merge_models
from nightschool.compression.merge_partners import check_partner
from nightschool.compression.prune import drop_layers, prune
from nightschool.config.settings import parse_settings
from nightschool.config.stages.merge_grid import MergeCandidate
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.flows.checks.models import check_models
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, save_model, stored_dtype

from .models import BF16, FAMILIES, SHAPE, write_model

TOKENS = torch.arange(40, 60)[None]
OUTPUTS = ("o_proj.weight", "out_proj.weight", "down_proj", "down_proj.weight", "w2.weight")
"""The weights through which a layer writes to the hidden state."""

each_family = pytest.mark.parametrize("name", FAMILIES)


@pytest.fixture
def written(tmp_path):
    def written(family):
        write_model(family, tmp_path / "base")
        base = Checkpoint(str(tmp_path / "base"), None, "base")
        return base, ChatFormat.load(base, "")

    return written


def other(architecture, model_type, **config):
    config = SHAPE | BF16 | {"model_type": model_type, **config}
    return replace(FAMILIES["SmolLM3"], architecture=architecture, config=config)


@torch.no_grad()
def logits(model):
    return model(TOKENS).logits


@each_family
def test_a_published_model_merged_with_its_saved_copy_is_unchanged(name, written, tmp_path):
    base, chat = written(FAMILIES[name])
    copy = save_model(load_model(base), chat, tmp_path / "copy", stored_dtype(base))
    check_partner(base, copy)
    merged = merge_models(copy, [base], base, MergeCandidate("linear", ("base",), 0.5), 0)
    saved = save_model(merged, chat, tmp_path / "merged", stored_dtype(copy))
    assert stored_dtype(saved) == torch.bfloat16
    assert logits(load_model(saved)).equal(logits(load_model(base)))


def test_dare_keeps_a_tied_head_tied(written, tmp_path):
    base, chat = written(FAMILIES["Llama 3"])
    model = load_model(base)
    model.lm_head.weight.data += 0.1
    policy = save_model(model, chat, tmp_path / "policy", torch.bfloat16)
    merged = merge_models(policy, [base], base, MergeCandidate("dare_ties", (), 0.5, 0.5), 0)
    saved = save_model(merged, chat, tmp_path / "merged", torch.bfloat16)
    assert "lm_head.weight" not in load_file(saved.weights()[0])


@pytest.mark.slow
@each_family
def test_pruning_an_idle_first_layer_changes_nothing(name, written, tmp_path):
    base, chat = written(FAMILIES[name])
    model = load_model(base)
    for part, weights in model.model.layers[0].named_parameters():
        if part.endswith(OUTPUTS):
            weights.data.zero_()
    before, text = logits(model), model.generate(TOKENS, max_new_tokens=4)

    assert prune(model, 0.3, TOKENS.tolist()) == [0]
    saved = save_model(model, chat, tmp_path / "pruned", torch.float32)
    for each in (model, load_model(saved)):
        assert logits(each).equal(before)
        assert each.generate(TOKENS, max_new_tokens=4).equal(text)


def test_pruning_keeps_a_layer_of_each_type(written):
    model = load_model(written(FAMILIES["LFM2"])[0])
    for part, weights in model.model.layers[2].named_parameters():
        if part.endswith(OUTPUTS):
            weights.data.zero_()
    assert prune(model, 0.9, TOKENS.tolist()) in ([0], [1])
    assert (model.config.layer_types, model.config.full_attn_idxs) == (
        ["conv", "full_attention"],
        [1],
    )
    with pytest.raises(InputError, match="no layer to spare"):
        prune(model, 0.9, TOKENS.tolist())


@pytest.mark.parametrize(
    "family",
    [
        replace(
            FAMILIES["Qwen3 MoE"], config=FAMILIES["Qwen3 MoE"].config | {"mlp_only_layers": [1]}
        ),
        other(
            "Glm4MoeForCausalLM",
            "glm4_moe",
            first_k_dense_replace=2,
            n_routed_experts=2,
            num_experts_per_tok=1,
            moe_intermediate_size=16,
        ),
    ],
    ids=lambda family: family.architecture,
)
def test_pruning_renumbers_the_layers_without_experts(family, written, tmp_path):
    base, chat = written(family)
    model = load_model(base)
    drop_layers(model, [0])
    saved = save_model(model, chat, tmp_path / "pruned", torch.float32)
    assert logits(load_model(saved)).equal(logits(model))


@pytest.mark.parametrize(
    ("name", "scheme", "method"),
    [
        ("Llama 3", "W4A16_ASYM", "rtn"),
        pytest.param("Phi-4-mini", "W8A8", "gptq", marks=pytest.mark.slow),
        pytest.param("Qwen3 MoE", "W4A16", "awq", marks=pytest.mark.slow),
    ],
)
def test_layers_that_wait_on_disk_are_quantized_to_the_same_bytes(
    name, scheme, method, written, tmp_path, monkeypatch, capfd
):
    base, chat = written(FAMILIES[name])
    files = []
    for memory in (2**40, 0):
        monkeypatch.setattr(quantize, "available_memory", Mock(return_value=memory))
        model = load_model(base, dtype=torch.bfloat16)
        options = scheme, method, torch.bfloat16
        quantize.quantize_model(model, chat, TOKENS.tolist(), *options, scratch=tmp_path)
        assert ("wait on disk" in "".join(capfd.readouterr())) == (memory == 0)
        files += save_model(model, chat, tmp_path / str(memory), torch.bfloat16).weights()
    assert files[0].read_bytes() == files[1].read_bytes()


@pytest.mark.parametrize("method", ["rtn", "gptq"])
def test_quantizing_on_the_cpu_leaves_a_gpu_alone(method, written, monkeypatch):
    base, chat = written(FAMILIES["Llama 3"])
    for pipeline in ("data_free", "sequential"):
        name = f"llmcompressor.pipelines.{pipeline}.pipeline.get_main_device"
        monkeypatch.setattr(name, lambda: torch.device("cuda", 99))
    model = load_model(base)
    exact = logits(model)
    quantize.quantize_model(model, chat, TOKENS.tolist(), "W8A16", method, torch.float32)
    assert 0 < (logits(model) - exact).norm() < 0.05 * exact.norm()


def test_the_quantize_stage_refuses_a_device_that_is_absent(workspace_of):
    absent = "mps" if torch.cuda.is_available() else "cuda"
    with pytest.raises(InputError, match=f"runtime.device is {absent}"):
        workspace_of("Llama 3").run("quantize", {"runtime": {"device": absent}}, method="rtn")


def check(folder, **sections):
    check_models(Workspace(folder), parse_settings({"model": {"name": "base"}, **sections}, ""))


def test_awq_is_refused_where_norms_follow_their_layers(written, tmp_path):
    written(other("Olmo2ForCausalLM", "olmo2"))
    check(tmp_path, quantize={"method": "gptq"})
    with pytest.raises(InputError, match=r"Olmo2ForCausalLM.*quantize\.method=gptq"):
        check(tmp_path, quantize={"method": ["gptq", "awq"]})


@pytest.mark.slow
def test_awq_takes_an_unlisted_architecture_that_is_built_like_llama(written, tmp_path):
    base, chat = written(other("GemmaForCausalLM", "gemma", head_dim=8))
    check(tmp_path, quantize={"method": "awq"})
    model = load_model(base)
    exact = logits(model)
    quantize.quantize_model(model, chat, TOKENS.tolist(), "W8A16", "awq", torch.float32)
    assert (logits(model) - exact).norm() < 0.03 * exact.norm()


def test_the_head_still_works_if_it_is_prefetched_while_awq_searches(written, monkeypatch):
    base, chat = written(FAMILIES["Llama 3"])
    model = load_model(base)
    exact = logits(model)
    due, searching, staged = threading.Event(), threading.Event(), threading.Event()
    stage, run = quantize.sequential.subgraph_stage_modules, quantize.AWQModifier._run_samples

    def stage_late(modules, *args, **kwargs):
        if "lm_head" not in modules:
            stage(modules, *args, **kwargs)
            return
        due.set()
        assert searching.wait(60)
        stage(modules, *args, **kwargs)
        staged.set()

    def search(*args):
        if due.is_set():
            searching.set()
            assert staged.wait(60)
        return run(*args)

    monkeypatch.setattr(quantize.sequential, "subgraph_stage_modules", stage_late)
    monkeypatch.setattr(quantize.AWQModifier, "_run_samples", search)
    quantize.quantize_model(model, chat, TOKENS.tolist(), "W8A16", "awq", torch.float32)
    assert staged.is_set()
    assert (logits(model) - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize(
    ("name", "changes", "cure"),
    [
        ("Qwen3 MoE", {"decoder_sparse_step": 2}, "distill.student"),
        ("Qwen3 MoE", {"moe_intermediate_size": 24}, "quantize.scheme=W8A8"),
        ("Qwen3.5", {"text_config": {"intermediate_size": 24}}, "quantize.scheme=W8A8"),
    ],
)
def test_an_odd_shape_is_refused_early(name, changes, cure, written, tmp_path):
    base, _ = written(FAMILIES[name])
    check(tmp_path)
    base.file("config.json").write_text(json.dumps(base.config() | changes))
    with pytest.raises(InputError, match=cure):
        check(tmp_path)


def test_a_multimodal_partner_of_another_shape_is_refused(written, tmp_path):
    family = FAMILIES["Gemma 3 4B and up"]
    deeper = {"text_config": family.config["text_config"] | {"num_hidden_layers": 4}}
    write_model(replace(family, config=family.config | deeper), tmp_path / "deeper")
    with pytest.raises(InputError, match="num_hidden_layers is 4, and not 3"):
        check_partner(Checkpoint(str(tmp_path / "deeper"), None, ""), written(family)[0])
