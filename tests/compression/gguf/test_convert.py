"""GGUF files, as two readers that are not ours understand them: transformers and llama.cpp."""

import json
from pathlib import Path

import pytest
import torch
from gguf import GGUFReader
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.support import pre_tokenizer
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import NightschoolError
from nightschool.core.workspace import Workspace
from nightschool.models.chat.chat_template import ChatFormat, Target
from nightschool.models.checkpoint import Checkpoint, named_checkpoint
from nightschool.models.cross_entropy import cross_entropies, cross_entropy

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
PLAIN = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 128}),
}
UNUSUAL = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "llama3": ("llama", {"rope_parameters": LLAMA3}),
    "linear": ("qwen2", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
}
AWKWARD = "It's  12345 apples,\n\n  I'LL pay $1,000.50!\r\n\tnaïve 你好 🙂  7  8 \\boxed{42}   "


@pytest.mark.parametrize("name", PLAIN)
def test_transformers_reads_back_the_same_model(name, chat, random_model, tmp_path):
    model, probe = random_model(*PLAIN[name]), torch.tensor([chat.prompt("What is 1 + 2?")])
    write_gguf(model, chat, "F16", tmp_path / "m.gguf")
    read = AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="m.gguf", dtype=torch.float32)
    assert torch.allclose(read(probe).logits, model(probe).logits, atol=0.03)


@pytest.mark.parametrize("name", PLAIN | UNUSUAL)
def test_the_file_has_the_loss_of_its_source(name, chat, random_model, tmp_path):
    model, probe = random_model(*(PLAIN | UNUSUAL)[name]), chat.prompt(AWKWARD)
    write_gguf(model, chat, "F16", tmp_path / "m.gguf")
    model.save_pretrained(tmp_path)
    source, example = Checkpoint(str(tmp_path), None, ""), Target(probe, (True,) * len(probe))
    runtime = RuntimeSettings(device="cpu")
    ((nats, _),) = cross_entropies(source, [example], runtime, gguf=tmp_path / "m.gguf")
    assert nats == pytest.approx(cross_entropy(model, example, 512, 512), abs=0.1)


@pytest.mark.parametrize("name", PLAIN | UNUSUAL)
def test_llama_server_gives_the_same_probabilities(
    name, chat, same_probabilities, random_model, tmp_path
):
    model, probe = random_model(*(PLAIN | UNUSUAL)[name]), chat.prompt(AWKWARD)
    write_gguf(model, chat, "F16", tmp_path / "m.gguf")
    same_probabilities(tmp_path / "m.gguf", model, chat, probe)


def splitting(pattern):
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    return [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]


O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLITTERS = {
    "gpt-2": [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "smollm": [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "qwen2": splitting(PRETOKENIZE_REGEX),
    "llama-bpe": splitting(PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|")),
    "gpt-4o": [
        pre_tokenizers.Split(Regex(O200K), "removed", invert=True),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ],
}


def trained_tokenizer(name):
    """Each piece of the awkward text is one token, so any other split shows."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=name == "llama-bpe"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(SPLITTERS[name])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator([AWKWARD], trainers.BpeTrainer(initial_alphabet=alphabet))
    return tokenizer


@pytest.mark.parametrize("name", SPLITTERS)
def test_llama_server_splits_text_as_the_tokenizer_does(name, served, random_model, tmp_path):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained_tokenizer(name), eos_token="<|e|>")
    model = random_model("llama", {}, vocab_size=len(tokenizer))
    write_gguf(model, ChatFormat(tokenizer, ""), "Q8_0", tmp_path / "m.gguf")
    with served(tmp_path / "m.gguf") as post:
        tokens = post("/tokenize", content=f"{AWKWARD}<|e|>", add_special=True)["tokens"]
    assert tokens == tokenizer.encode(f"{AWKWARD}<|e|>")


@pytest.mark.parametrize("name", SPLITTERS)
def test_a_tokenizer_is_named_only_if_every_step_of_it_is_known(name):
    described = json.loads(trained_tokenizer(name).to_str())
    assert pre_tokenizer(described) == name
    assert pre_tokenizer(described | {"normalizer": {"type": "Lowercase"}}) is None
    described["pre_tokenizer"]["pretokenizers"].append({"type": "Metaspace"})
    assert pre_tokenizer(described) is None


def test_only_the_matrices_that_can_bear_it_are_quantized(chat, random_model, tmp_path):
    write_gguf(random_model("llama", {}, intermediate_size=80), chat, "Q4_0", tmp_path / "m.gguf")
    kinds = {each.name: each.tensor_type.name for each in GGUFReader(tmp_path / "m.gguf").tensors}
    names = ["blk.0.ffn_up", "blk.0.ffn_down", "blk.0.ffn_norm", "token_embd", "output"]
    assert [kinds[f"{name}.weight"] for name in names] == ["Q4_0", "F16", "F32", "Q8_0", "Q8_0"]


def test_llama_quantize_makes_the_k_quants(llama_cpp, chat, random_model, tmp_path):
    model = random_model("qwen2", {}, hidden_size=256, intermediate_size=256)
    write_gguf(model, chat, "Q4_K_M", tmp_path / "m.gguf")
    assert "Q4_K" in {each.tensor_type.name for each in GGUFReader(tmp_path / "m.gguf").tensors}
    with pytest.raises(NightschoolError, match="could not make Q9_K"):
        write_gguf(model, chat, "Q9_K", tmp_path / "other.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["m.gguf"]


@pytest.mark.acceptance
def test_the_untrained_smollm2_answers_alike_in_llama_server(agreement, tmp_path):
    model = named_checkpoint(Workspace(tmp_path), "HuggingFaceTB/SmolLM2-135M-Instruct")
    lines = (Path(__file__).parents[3] / "data/raw/train.jsonl").read_text().splitlines()
    questions = [AWKWARD, *(json.loads(line)["question"] for line in lines[:49])]
    prompts, answers = agreement(model, "Solve step by step.", questions, max_tokens=12)
    assert prompts == 50
    assert answers >= 0.95 * 50
