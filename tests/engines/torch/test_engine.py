from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from nightschool.core.errors import NightschoolError
from nightschool.engines.torch.engine import TorchEngine
from nightschool.engines.torch.kv_cache import ARCHITECTURES
from nightschool.engines.torch.sequence import choose
from nightschool.models.io import load_model
from nightschool.types.sampling import Request, Sampling

QUESTIONS = ["1 + 2 + 3", "1 + 2", "1 + 2 + 3 + 4 + 5 + 6", "1", "1 + 9 + 9", "1 + 1 + 1 + 1", "17"]


def random_model(architecture, chat, **changes):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    if architecture != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
    if architecture == "mistral":
        sizes["sliding_window"] = 5
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(chat.tokenizer),
        initializer_range=0.3,
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=None,
        pad_token_id=None,
        **sizes | changes,
    )
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("architecture", [*sorted(ARCHITECTURES), "gemma2"])
def test_greedy_output_is_that_of_generate(architecture, chat):
    model = random_model(architecture, chat)
    requests = [Request(chat.prompt(question)) for question in QUESTIONS]
    samples = dict(TorchEngine(model, chat, 3).generate(requests, Sampling(12, 0.0)))

    for request in requests:
        expected = model.generate(
            torch.tensor([request.prompt]),
            do_sample=False,
            max_new_tokens=12,
            eos_token_id=list(chat.stop_tokens),
        )
        assert list(samples[request].tokens) == expected[0, len(request.prompt) :].tolist()
    assert len({sample.tokens for sample in samples.values()}) > 1


def test_a_sample_does_not_depend_on_its_batch(tiny, chat):
    model, sampling = load_model(tiny), Sampling(24, 1.5, seed=3)
    requests = [Request(chat.prompt(q), index) for q in QUESTIONS for index in range(5)]
    alone = {}
    for request in requests:
        alone.update(TorchEngine(model, chat, 1).generate([request], sampling))

    assert len({len(sample.tokens) for sample in alone.values()}) > 2
    for size in (3, 8, 16, 64):
        assert dict(TorchEngine(model, chat, size).generate(requests[::-1], sampling)) == alone
    assert dict(TorchEngine(model, chat, 64).generate(requests, Sampling(24, 1.5))) != alone


def test_each_prompt_is_read_once_and_finished_rows_cost_nothing(tiny, chat):
    model, read = load_model(tiny), []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    prompts = [chat.prompt(f"1 + 2 + {digit}") for digit in range(4)]
    requests = [Request(prompt, index) for prompt in prompts for index in range(8)]
    samples = dict(TorchEngine(model, chat, 16).generate(requests, Sampling(24, 1.5)))

    shared = len(prompts[0]) - 3
    decoded = sum(len(sample.tokens) - 1 for sample in samples.values())
    assert sum(read) == shared + 3 * len(prompts) + decoded


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(1, 1.0), [0, 100, 600, 300, 0]),
        (Sampling(1, 0.5), [0, 22, 782, 196, 0]),
        (Sampling(1, 1.0, top_p=0.8), [0, 0, 667, 333, 0]),
        (Sampling(1, 0.0), [0, 0, 1000, 0, 0]),
    ],
)
def test_even_draws_give_tokens_in_their_proportions(sampling, expected):
    logits = torch.tensor([0, 0.1, 0.6, 0.3, 0]).log().expand(1000, -1)
    counts = choose(logits, torch.arange(1000) / 1000, sampling).bincount(minlength=5).tolist()
    assert counts == pytest.approx(expected, abs=1)
    assert counts[0] == counts[4] == 0


def test_samples_follow_the_models_distribution(chat):
    model, prompt = random_model("llama", chat), chat.prompt("1")
    requests = [Request(prompt, index) for index in range(4000)]
    samples = TorchEngine(model, chat, 512).generate(requests, Sampling(1, 1.0))
    seen = Counter(sample.tokens[0] for _, sample in samples)

    likeliest = model(torch.tensor([prompt])).logits[0, -1].softmax(-1).topk(10)
    for chance, token in zip(likeliest.values.tolist(), likeliest.indices.tolist(), strict=True):
        assert abs(seen[token] - 4000 * chance) < 4 * (4000 * chance) ** 0.5


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_the_checkpoints_generation_config_has_no_say(architecture, chat):
    model = random_model(architecture, chat)
    requests = [Request(chat.prompt("1"), index) for index in range(4)]
    before = dict(TorchEngine(model, chat, 4).generate(requests, Sampling(8, 1.0)))
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    assert dict(TorchEngine(model, chat, 4).generate(requests, Sampling(8, 1.0))) == before


def test_sampling_stops_at_the_end_of_the_context(chat):
    model = random_model("gpt2", chat, n_positions=16)
    short, long = Request(chat.prompt("1")), Request(chat.prompt("1" * 20))
    samples = dict(TorchEngine(model, chat, 4).generate([short, long], Sampling(50, 0.0)))
    assert (len(short.prompt) + len(samples[short].tokens), samples[short].finish) == (16, "length")
    assert (samples[long].tokens, samples[long].finish) == ((), "length")


def test_out_of_memory_halves_the_batch_and_loses_nothing(tiny, chat):
    model, sampling = load_model(tiny), Sampling(24, 1.0)
    requests = [Request(chat.prompt(q), index) for q in QUESTIONS for index in range(3)]
    expected = dict(TorchEngine(model, chat, 16).generate(requests, sampling))
    room = 5

    def run_out(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError

    model.model.embed_tokens.register_forward_pre_hook(run_out)
    engine = TorchEngine(model, chat, 16)
    assert dict(engine.generate(requests, sampling)) == expected
    assert engine.batch_size == 4
    room = 0
    with pytest.raises(NightschoolError, match="too little memory"):
        dict(engine.generate(requests, sampling))


def test_a_model_in_training_is_left_in_training(tiny, chat):
    model = load_model(tiny).train()
    dict(TorchEngine(model, chat, 4).generate([Request(chat.prompt("1"))], Sampling(4, 1.0)))
    assert model.training
    assert torch.is_grad_enabled()
    assert model.config._attn_implementation == "sdpa"
