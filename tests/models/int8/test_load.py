"""Models with integer kernels: what they compute, who runs them, and where their samples go."""

import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from compressed_tensors.quantization import preset_name_to_scheme
from pydantic import ValidationError
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from nightschool.config.editing import edited
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding, SynthesizeSettings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import DIFFICULTY, PROBLEMS, problem_row, read_rows, write_rows
from nightschool.engines import choose_engine, choose_local_engine
from nightschool.engines.cache import cache_name
from nightschool.engines.choose_engine import start_engine
from nightschool.engines.torch.engine import TorchEngine
from nightschool.engines.torch.kv_cache import INT8_BLOCK, KVCache, forward
from nightschool.examples.sums import digit_sum
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.int8.fused_layer import ARCHITECTURES, FusedLayer
from nightschool.models.int8.kernel import Int8Linear, Int8Product
from nightschool.models.int8.load import load_for_inference, use_kernels
from nightschool.models.int8.scheme import has_w8a8_layers, is_w8a8
from nightschool.models.io import CPU, load_model
from nightschool.rollouts.held_out_loss import held_out_losses
from nightschool.rollouts.policy import open_policy
from nightschool.serving.model import _local_engine
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.types.problem import Problem
from nightschool.types.sampling import Request, Sampling

RUNTIME, PROMPT = RuntimeSettings(device="cpu", engine="torch"), PromptSettings(system="")
SUMS = [digit_sum(a, b, 3) for a in range(3) for b in range(3)]
PECULIARITIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 3},
    "qwen2": {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
    "smollm3": {"no_rope_layers": [1, 0]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


@pytest.fixture(scope="module")
def w8a8(tiny, tmp_path_factory):
    """The tiny model as compressed-tensors stores W8A8, with scales that clip some weights."""
    folder = shutil.copytree(tiny.location, tmp_path_factory.mktemp("w8a8") / "model")
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scale = tensors[f"{name}_scale"] = (tensors[name].abs().amax(1, True) / 131).bfloat16()
        tensors[name] = (tensors[name].float() / scale).round().clamp(-128, 127).to(torch.int8)
    save_file(tensors, folder / "model.safetensors")
    config = AutoConfig.from_pretrained(folder)
    config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "config_groups": {"linear": preset("W8A8")},
        "ignore": ["lm_head"],
    }
    config.save_pretrained(folder)
    return Checkpoint(str(folder), None, "w8a8")


@pytest.fixture
def products(monkeypatch):
    """Lists the integer products that are computed."""
    seen, real = [], Int8Product.of_integers
    monkeypatch.setattr(Int8Product, "of_integers", lambda *args: seen.append(1) or real(*args))
    return seen


def preset(name):
    return preset_name_to_scheme(name, ["Linear"]).model_dump(mode="json")


def round_input(_, inputs):
    scale = inputs[0].abs().amax(-1, keepdim=True) / 127
    return (inputs[0] / scale).round() * scale


def assert_mostly_close(logits, expected):
    """Most agree to fp32's precision. An activation halfway between integers may go either way."""
    errors = (logits - expected).abs().amax(-1) / expected.std()
    assert errors.median() < 1e-4
    assert errors.max() < 0.2


def random_model(architecture, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 47, "vocab_size": 50, "head_dim": 16}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
    options = sizes | tokens | PECULIARITIES.get(architecture, {}) | changes
    config = AutoConfig.for_model(architecture, initializer_range=0.3, **options)
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for vector in (each for each in model.parameters() if each.dim() == 1):
        vector += torch.randn_like(vector) / 3  # Norms start at 1, and biases at 0.
    return model


def with_kernels_and_simulated(model):
    reference = deepcopy(model)
    for ours, theirs in zip(model.model.modules(), reference.model.modules(), strict=True):
        if isinstance(ours, torch.nn.Linear):
            scale = vars(ours)["int8_scale"] = ours.weight.abs().amax(1, keepdim=True) / 127
            theirs.weight.copy_((theirs.weight / scale).round() * scale)
            theirs.register_forward_pre_hook(round_input)
    use_kernels(model, round_all=False)
    return model, reference


@pytest.mark.parametrize("architecture", [*sorted(ARCHITECTURES), "gemma3_text", "phi3", "lfm2"])
def test_every_way_of_running_gives_the_logits_of_simulated_rounding(architecture, products):
    model, reference = with_kernels_and_simulated(random_model(architecture))
    assert isinstance(model.model.layers[0], FusedLayer) == (architecture in ARCHITECTURES)
    tokens = torch.randint(50, (5, 8))
    expected = reference(tokens).logits
    assert_mostly_close(model(tokens).logits, expected)
    assert products
    cached = model(tokens[:, :-1]).past_key_values
    assert_mostly_close(model(tokens[:, -1:], past_key_values=cached).logits, expected[:, -1:])
    if architecture == "lfm2":  # The engine leaves it to `generate`.
        return
    for rows in (5, 1):
        caches = [(KVCache(rows, 8, INT8_BLOCK), rows)]
        steps = [
            forward(model, tokens[:rows, n, None].tolist(), [[n]] * rows, caches) for n in range(8)
        ]
        assert_mostly_close(torch.stack(steps, 1), expected[:rows])


def test_longrope_switches_its_frequencies_in_fused_layers_too(chat):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 6}
    rope |= {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    models = with_kernels_and_simulated(random_model("llama", rope_parameters=rope))
    requests = [Request((5, 6, 7)), Request((9, 8, 7, 6, 5, 4, 3, 2))]
    ours, expected = (
        dict(TorchEngine(model, chat, 4).generate(requests, Sampling(7, 0.0))) for model in models
    )
    assert ours == expected


@pytest.mark.parametrize("changes", [{}, {"sliding_window": 20}])
def test_a_sample_has_the_same_bits_in_any_batch(changes, chat):
    """In a large model, a difference in the last bit soon becomes another token."""
    sizes = {"vocab_size": len(chat.tokenizer), "head_dim": 64, "num_attention_heads": 6}
    model = random_model("mistral", **sizes | {"sliding_window": None} | changes)
    use_kernels(model, round_all=True)
    prompts = [(1, 2, *torch.randint(200, (length,)).tolist()) for length in (1, 2, 9, 25, 60, 300)]
    requests = [Request(prompt, index) for prompt in prompts for index in range(2)]
    engine, sampling = TorchEngine(model, chat, 8), Sampling(12, 1.0, logprobs=True)
    alone = {r: sample for each in requests for r, sample in engine.generate([each], sampling)}
    assert dict(engine.generate(requests, sampling)) == alone


def test_a_checkpoint_runs_with_its_own_integers_and_scales(w8a8, chat):
    reference = load_model(w8a8).requires_grad_(False)
    for layer in reference.model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer._forward_pre_hooks.clear()
            layer.register_forward_pre_hook(round_input)
    model = load_for_inference(w8a8, CPU)
    assert type(model.lm_head) is torch.nn.Linear
    tokens = torch.tensor([chat.prompt(problem.question) for problem in SUMS])
    assert_mostly_close(model(tokens).logits, reference(tokens).logits)


@pytest.mark.parametrize(
    ("name", "change", "suits"),
    [
        ("W8A8", {}, True),
        ("W8A8", {"symmetric": False}, False),
        ("W8A8", {"strategy": "tensor"}, False),
        ("W8A16", {}, False),
        ("W4A8", {}, False),
        ("FP8_DYNAMIC", {}, False),
    ],
)
def test_other_schemes_are_left_to_simulation(name, change, suits):
    scheme = preset(name)
    if change:
        scheme["input_activations"] |= change
    assert is_w8a8(scheme) == suits


def test_samples_are_the_same_alone_in_a_batch_and_when_served(w8a8, chat, products):
    requests = [Request(chat.prompt(each.question), n) for each in SUMS[:3] for n in range(2)]
    engine, sampling = start_engine(w8a8, chat, RUNTIME), Sampling(24, 1.0)
    together = dict(engine.generate(requests, sampling))
    assert products
    assert {r: s for each in requests for r, s in engine.generate([each], sampling)} == together
    served = _local_engine(w8a8, chat, RUNTIME)
    assert isinstance(served.model.model.layers[0], FusedLayer)
    assert dict(served.generate(requests, sampling)) == together


def test_the_held_out_loss_is_the_kernels_too(w8a8, tmp_path, products):
    demonstration = Problem("1 + 2 + 3", "6", grader="none")
    held_out_losses(Workspace(tmp_path), w8a8, PROMPT, RUNTIME, [demonstration])
    assert products


def ask(folder, model, runtime=RUNTIME, **options):
    """The cache's name, and how many samples had to be drawn."""
    before = tally["generated"]
    with open_policy(Workspace(folder), model, PROMPT, runtime, **options) as policy:
        policy.sample(SUMS[:2], Decoding(max_tokens=4), 0)
    return policy.engine.path.name.partition(".")[0], tally["generated"] - before


def test_simulated_samples_keep_their_cache_and_are_not_served_as_the_kernels(
    w8a8, chat, tmp_path, products, monkeypatch
):
    with monkeypatch.context() as other_machine:
        other_machine.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
        other_machine.setattr(choose_engine, "processor", lambda: "aarch64")
        assert ask(tmp_path, w8a8) == (cache_name(w8a8.content, chat.stop_tokens), 2)
        assert not products
    name, drawn = ask(tmp_path, w8a8)
    assert drawn == 2
    assert products
    assert ask(tmp_path, w8a8) == (name, 0)


def test_an_unquantized_model_is_rounded_only_on_request(tiny, chat, tmp_path, products):
    assert not has_w8a8_layers(tiny)
    assert ask(tmp_path, tiny) == (cache_name(tiny.content, chat.stop_tokens), 2)
    assert not products
    assert [ask(tmp_path, tiny, int8=True)[1] for _ in range(2)] == [2, 0]
    assert isinstance(load_for_inference(tiny, CPU, int8=True).lm_head, Int8Linear)


def test_synthesize_asks_its_teacher_again_in_int8(smoke, tmp_path, products):
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    problems = [replace(problem, solution="") for problem in SUMS]
    write_rows(workspace.output("curate") / "train.parquet", map(problem_row, problems), PROBLEMS)
    routes = [{"id": problem.id, "route": "learnable"} for problem in problems]
    write_rows(workspace.output("difficulty") / "difficulty.parquet", routes, DIFFICULTY)
    for int8 in (False, True):
        workspace.params.write_text(edited(workspace.params, [f"synthesize.int8={int8}"]))
        pin.run(workspace)
        run_stage(workspace, "synthesize", RUNTIME)
        assert bool(products) == int8
        assert len(read_rows(workspace.traces)) > len(problems) / 2


def test_int8_is_refused_where_it_cannot_run(tiny, chat, monkeypatch):
    with pytest.raises(ValidationError, match="served teacher's precision"):
        SynthesizeSettings.model_validate({"teacher": {"model": "large"}, "int8": True})
    with pytest.raises(InputError, match=r"the device is cuda\..*synthesize\.int8=false"):
        load_for_inference(tiny, torch.device("cuda"), int8=True)
    with pytest.raises(InputError, match="gpt2 model has no linear layers"):
        use_kernels(random_model("gpt2"), round_all=True)
    monkeypatch.setattr(choose_local_engine, "find_spec", lambda name: Path(name))
    with pytest.raises(InputError, match="the engine is vLLM"):
        start_engine(tiny, chat, RuntimeSettings(engine="vllm", device="cpu"), int8=True)
