"""The engines in bf16, where rounding can tip a near tie between two tokens."""

import random
from importlib.util import find_spec
from statistics import fmean

import pytest
import torch

from nightschool.config.runtime import VllmSettings
from nightschool.core.errors import NightschoolError
from nightschool.engines.choose_engine import start_engine
from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.io import load_model
from nightschool.training.rl.rollout_engine import rollout_engine
from nightschool.types.sampling import Request, Sampling

pytestmark = pytest.mark.gpu
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")


def random_requests(count, shortest, longest):
    """Prompts of uneven lengths after a shared opening."""
    rng = random.Random(0)
    lengths = [rng.randint(shortest, longest) for _ in range(count)]
    return [Request((1, 2, 3, *rng.choices(range(256), k=length))) for length in lengths]


def drawn(engine, requests, sampling):
    samples = dict(engine.generate(requests, sampling))
    return [samples[request].tokens for request in requests]


def generated(model, chat, requests, max_tokens):
    """The greedy tokens of transformers' `generate`, up to each row's stop token."""
    rows = {"input_ids": [list(request.prompt) for request in requests]}
    batch = chat.tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(model.device)
    output = model.generate(**batch, do_sample=False, max_new_tokens=max_tokens)
    return [
        tuple(row[: next((n for n, token in enumerate(row, 1) if token in chat.stop_tokens), None)])
        for row in output[:, batch["input_ids"].size(1) :].tolist()
    ]


def agreement(some, others):
    return fmean(one == other for one, other in zip(some, others, strict=True))


@torch.no_grad()
def shortfall(exact, requests, completions):
    """The most by which a chosen token's logit falls short of the best, by the model `exact`."""
    gaps = []
    for request, tokens in zip(requests, completions, strict=True):
        ids = torch.tensor([request.prompt + tokens[:-1]], device=exact.device)
        logits = exact(ids, logits_to_keep=len(tokens)).logits[0]
        gaps.append((logits.amax(-1) - logits[range(len(tokens)), list(tokens)]).max().item())
    return max(gaps)


def test_greedy_answers_are_those_of_generate(tiny_teacher, chat, problems, runtime):
    engine = start_engine(tiny_teacher, chat, runtime)
    assert (engine.model.device.type, engine.model.dtype) == ("cuda", torch.bfloat16)
    requests = [Request(chat.prompt(problem.question)) for problem in problems]
    same = agreement(
        drawn(engine, requests, Sampling(24, 0.0)), generated(engine.model, chat, requests, 24)
    )
    print(f"{same:.1%} of {len(requests)} answers are the same")
    assert same > 0.97


def test_greedy_tokens_are_as_near_to_fp32s_as_those_of_generate(real_shape, chat, runtime, cuda):
    engine, exact = start_engine(real_shape, chat, runtime), load_model(real_shape, cuda)
    engine.batch_size = 8  # Fewer slots than rows, so that rows are admitted late.
    requests = random_requests(24, 5, 90)
    completions = drawn(engine, requests, Sampling(32, 0.0))
    ours = shortfall(exact, requests, completions)
    theirs = shortfall(exact, requests, generated(engine.model, chat, requests, 32))
    mixed_up = shortfall(exact, requests, completions[1:] + completions[:1])
    print(f"Logits fall short by {ours:.3f}, generate's by {theirs:.3f}, mixed up {mixed_up:.3f}")
    assert ours < max(2 * theirs, 0.1) < mixed_up / 3


@pytest.mark.parametrize("sampling", [Sampling(24, 1.0), Sampling(24, 1.3, top_p=0.9)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "least"), [(torch.float32, 0.99), (torch.bfloat16, 0.9)], ids=str
)
def test_a_sample_is_the_same_in_any_batch_up_to_rounding(
    sampling, dtype, least, tiny, chat, problems, cuda
):
    model = load_model(tiny, cuda, dtype)
    requests = [Request(chat.prompt(p.question), n) for p in problems[:50] for n in range(4)]
    few, many, again = (
        drawn(TorchEngine(model, chat, size), requests, sampling) for size in (3, 256, 256)
    )
    print(f"{agreement(few, many):.1%} of {len(requests)} samples are the same")
    assert len(set(many)) > 100
    assert agreement(few, many) >= least
    assert again == many


def test_an_architecture_without_slots_samples_through_generate(
    tiny_teacher, chat, problems, runtime, monkeypatch
):
    engine = start_engine(tiny_teacher, chat, runtime)
    requests = [Request(chat.prompt(problem.question)) for problem in problems[:100]]
    with_slots = drawn(engine, requests, Sampling(24, 1.0))
    monkeypatch.setattr("nightschool.engines.torch.engine.ARCHITECTURES", ())
    assert agreement(with_slots, drawn(engine, requests, Sampling(24, 1.0))) > 0.9


def test_memory_follows_the_tokens_in_use(random_model, chat, runtime):
    engine = start_engine(random_model("SmolLM2-135M"), chat, runtime)

    def peak(requests):
        torch.cuda.reset_peak_memory_stats()
        drawn(engine, requests, Sampling(8, 0.7))
        return torch.cuda.max_memory_allocated() / 1e9

    short, long = random_requests(64, 40, 80), random_requests(1, 1033, 1033)
    alone, together = max(peak(short), peak(long)), peak(short + long)
    print(f"{together:.2f} GB together, and {alone:.2f} GB for the larger alone")
    assert together <= 1.3 * alone


def test_the_batch_is_sized_beforehand_and_halved_if_that_was_wrong(
    random_model, chat, runtime, memory_limit, monkeypatch
):
    engine = start_engine(random_model("SmolLM2-135M"), chat, runtime)
    requests = random_requests(256, 400, 500)  # Their keys and values take 2.8 GiB.
    with memory_limit(1.5):
        assert set(map(len, drawn(engine, requests, Sampling(4, 0.0)))) == {4}
    assert engine.batch_size == 256

    monkeypatch.setattr("nightschool.engines.torch.memory.free_memory", lambda _: 2**40)
    with memory_limit(1.2):
        assert set(map(len, drawn(engine, requests, Sampling(4, 0.0)))) == {4}
    assert engine.batch_size in (32, 64)

    with memory_limit(0.01), pytest.raises(NightschoolError, match="even one sample"):
        drawn(engine, random_requests(2, 8000, 8000), Sampling(4, 0.0))


def test_sampling_uses_no_cudnn_attention(tiny, chat, runtime):
    """cuDNN plans anew for each length, and every step of decoding has a new one."""
    engine = start_engine(tiny, chat, runtime)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        drawn(engine, random_requests(8, 5, 20), Sampling(4, 1.0))
    kernels = {event.name for event in profile.events() if "_scaled_dot_product" in event.name}
    assert kernels
    assert not [name for name in kernels if "cudnn" in name]


@pytest.fixture
def with_vllm(runtime):
    torch.cuda.empty_cache()
    shares = VllmSettings(memory=0.2, rollout_memory=0.2)
    return runtime.model_copy(update={"engine": "vllm", "vllm": shares, "batch_size": 16})


@needs_vllm
def test_vllm_answers_as_the_embedded_engine_does(tiny_teacher, chat, problems, runtime, with_vllm):
    requests = [Request(chat.prompt(problem.question)) for problem in problems[:100]]
    expected = drawn(start_engine(tiny_teacher, chat, runtime), requests, Sampling(24, 0.0))
    engine = start_engine(tiny_teacher, chat, with_vllm)
    same = agreement(drawn(engine, requests, Sampling(24, 0.0)), expected)
    engine.backend.close()
    print(f"{same:.1%} of {len(requests)} answers are the same")
    assert same > 0.95


@needs_vllm
def test_colocated_vllm_frees_its_memory_asleep_and_wakes_with_new_weights(
    tiny_teacher, chat, problems, with_vllm, cuda
):
    policy = load_model(tiny_teacher, cuda)
    requests = [Request(chat.prompt(problem.question)) for problem in problems[:32]]
    answers = []
    with rollout_engine(policy, policy, chat, with_vllm, 256) as engine:
        for _ in range(2):
            # Above temperature 0, the engine fails unless the policy agrees with its samples.
            answers.append(engine.run_on_main(lambda each: drawn(each, requests, Sampling(24, 1))))
            awake, total = torch.cuda.mem_get_info()
            engine.sleep()
            freed = (torch.cuda.mem_get_info()[0] - awake) / total
            print(f"Sleep freed {freed:.1%} of the GPU")
            assert freed > with_vllm.vllm.rollout_memory / 2
            policy.model.norm.weight.data *= 0.3
    assert agreement(*answers) < 0.5
