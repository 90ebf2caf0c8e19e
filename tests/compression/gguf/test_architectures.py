"""Sliding windows, layers without RoPE and scaled RoPE, as llama.cpp computes them."""

import json
import logging
import subprocess
import sys

import pytest
import torch
from gguf import GGUFReader
from httpx import HTTPStatusError
from transformers import AutoConfig

from nightschool.compression.gguf.architectures import (
    _DEFAULTS,
    architecture_fault,
    pruning_fault,
    sliding_period,
)
from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.modelfile import modelfile
from nightschool.compression.gguf.support import check_exportable, check_prunable
from nightschool.compression.prune import drop_layers
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.engines.llama_cpp import llama_server
from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.gguf_model import load_gguf
from nightschool.types.sampling import Request, Sampling

SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
GEMMA = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 8,
    "sliding_window_pattern": 3,
    "rope_local_base_freq": 100.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "final_logit_softcapping": 3.0,
}
PHI = {
    "partial_rotary_factor": 0.75,
    "max_position_embeddings": 2048,
    "original_max_position_embeddings": 256,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.5, 2.0, 2.5, 3.0, 3.5],
        "long_factor": [2.0, 4.0, 8.0, 12.0, 16.0, 20.0],
    },
}
SMOLLM = {"num_hidden_layers": 5, "rope_parameters": YARN}
MODELS = {
    "Gemma 3": ("gemma3_text", GEMMA),
    "Phi-3": ("phi3", PHI),
    "SmolLM3": ("smollm3", SMOLLM),
    "Mistral": ("mistral", {"head_dim": 32}),
    "YaRN": ("qwen2", {"rope_parameters": YARN | {"attention_factor": 1.5}}),
}
RARER = {
    "no window": ("gemma3_text", GEMMA | {"sliding_window_pattern": 1}),
    "27B": ("gemma3_text", GEMMA | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}),
    "plain Phi-3": ("phi3", {"tie_word_embeddings": True}),
    "Llama's YaRN": ("llama", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    "Qwen3's YaRN": ("qwen3", {"rope_parameters": YARN, "head_dim": 32}),
}
PROBE = torch.randint(256, (300,), generator=torch.Generator().manual_seed(0)).tolist()
"""Longer than every window, and than every context that a RoPE is scaled from."""


@pytest.fixture
def exported(random_model, chat, tmp_path):
    def exported(architecture, changes):
        model = random_model(architecture, json.loads(json.dumps(changes)))
        write_gguf(model, chat, "F16", tmp_path / "m.gguf")
        return model, tmp_path / "m.gguf"

    return exported


@pytest.mark.parametrize(
    "name", [*MODELS, *(pytest.param(name, marks=pytest.mark.acceptance) for name in RARER)]
)
def test_llama_server_gives_the_same_probabilities(name, exported, chat, same_probabilities):
    model, file = exported(*(MODELS | RARER)[name])
    same_probabilities(file, model, chat, PROBE)


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_unpacked_into_its_source(name, exported, tmp_path):
    model, file = exported(*MODELS[name])
    model.save_pretrained(tmp_path)
    read = load_gguf(file, Checkpoint(str(tmp_path), None, ""), torch.float32)
    probe = torch.tensor([PROBE])
    assert torch.allclose(read(probe).logits, model(probe).logits, atol=0.05)


def test_the_llama_engine_picks_longrope_s_frequencies_by_its_window(llama_cpp, exported, chat):
    model, file = exported("phi3", PHI)
    greedy = Sampling(4, 0.0)
    for window, length in [(256, 100), (320, 300)]:
        requests = [Request(tuple(PROBE[:length]))]
        with llama_server(file, chat, RuntimeSettings(batch_size=4), window) as engine:
            samples = dict(engine.generate(requests, greedy))
        assert samples == dict(TorchEngine(model, chat, 4).generate(requests, greedy))


def test_longrope_s_context_is_given_to_the_user_and_to_ollama(exported, chat, caplog):
    caplog.set_level(logging.INFO)
    exported("phi3", PHI)
    assert "--ctx-size 256" in caplog.text
    assert modelfile(chat, 256) == modelfile(chat) + "PARAMETER num_ctx 256\n"


@pytest.mark.parametrize(("architecture", "name"), [("mistral", "llama"), ("phi3", "phi3")])
def test_a_window_that_is_not_applied_becomes_the_context(architecture, name, exported, caplog):
    caplog.set_level(logging.INFO)
    for window, context in [(None, 512), (512, 512), (100, 100)]:
        _, file = exported(architecture, {"sliding_window": window})
        assert GGUFReader(file).fields[f"{name}.context_length"].contents() == context
        assert ("ignores the sliding window" in caplog.text) == (context == 100)


def test_llama_server_goes_no_further_than_such_a_window(exported, chat, served):
    _, file = exported("mistral", {"sliding_window": 100})
    with served(file) as post:
        forced = [[chat.tokenizer.convert_tokens_to_ids("a"), 100]]
        reply = post("/completion", prompt=PROBE[:90], n_predict=50, logit_bias=forced)
        assert reply["content"] == "a" * 10
        with pytest.raises(HTTPStatusError, match="400 Bad Request"):
            post("/completion", prompt=PROBE[:101], n_predict=1)


@pytest.mark.parametrize(
    ("types", "period"),
    [("ssfssfs", 3), ("sfsf", 2), ("ff", 1), ("sss", None), ("ssfsf", None), ("sfss", None)],
)
def test_the_period_of_full_attention(types, period):
    layer_types = [FULL if each == "f" else SLIDING for each in types]
    assert sliding_period({"model_type": "gemma3_text", "layer_types": layer_types}) == period


@pytest.mark.parametrize(
    ("name", "dropped", "fault"),
    [("Gemma 3", 0, r"full attention are \[1\]"), ("SmolLM3", 1, r"without RoPE are \[2\]")],
)
def test_a_pruned_pattern_that_llama_cpp_lacks_is_refused(
    name, dropped, fault, exported, chat, tmp_path
):
    architecture, changes = MODELS[name]
    model, file = exported(architecture, changes | {"num_hidden_layers": 5})
    model.config.save_pretrained(tmp_path)
    chat.tokenizer.save_pretrained(tmp_path)
    checkpoint = Checkpoint(str(tmp_path), None, "")
    check_exportable(checkpoint)
    with pytest.raises(InputError, match=r"after layers are dropped.*distill\.prune=0"):
        check_prunable(checkpoint)

    drop_layers(model, [dropped])
    model.config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=fault + r".*quantize\.gguf=null\.$"):
        check_exportable(checkpoint)
    with pytest.raises(InputError, match=fault):
        write_gguf(model, chat, "F16", file)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama"},
        {"model_type": "phi3", "sliding_window": 8},
        {"model_type": "gemma3_text", "sliding_window_pattern": 1},
        {"model_type": "smollm3", "num_hidden_layers": 3},
    ],
)
def test_layers_of_one_kind_can_be_dropped(config):
    assert (architecture_fault(config), pruning_fault(config)) == (None, None)


@pytest.mark.parametrize(
    ("kind", "config", "fault"),
    [
        ("gemma3_text", {"query_pre_attn_scalar": 168}, "is 168, and llama.cpp would use 256"),
        ("gemma3_text", {"num_hidden_layers": 62}, "is 256, and llama.cpp would use 288"),
        ("gemma3_text", {"hidden_activation": "silu"}, "activation is silu"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "bidirectional"),
        ("gemma3_text", {"rope_parameters": {FULL: YARN}}, "positions by yarn"),
        ("gemma3_text", {"rope_parameters": {SLIDING: {"rope_type": "linear"}}}, "sliding layers"),
        ("smollm3", {"no_rope_layer_interval": 3}, "every fourth"),
        ("smollm3", {"mlp_bias": True}, "no mlp bias"),
        ("phi3", {"head_dim": 64}, "add up to the hidden size"),
        ("qwen2", {"rope_scaling": YARN | {"beta_fast": 16}}, "beta_fast"),
        ("qwen2", {"rope_scaling": YARN | {"truncate": False}}, "truncate"),
        ("llama", {"rope_scaling": {"type": "longrope"}}, "positions by longrope"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(kind, config, fault):
    assert architecture_fault({"model_type": kind}) is None
    assert fault in architecture_fault({"model_type": kind, **config})


@pytest.mark.parametrize("kind", _DEFAULTS)
def test_the_defaults_are_those_of_transformers(kind):
    theirs = {key.lstrip("_"): value for key, value in vars(AutoConfig.for_model(kind)).items()}
    assert _DEFAULTS[kind].items() <= theirs.items()


def test_the_checks_import_no_torch():
    code = f"import sys, {check_prunable.__module__}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
