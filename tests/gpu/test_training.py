"""Each trainer in bf16 on the GPU, where TRL's fused kernels give the loss, against the CPU.

Without a GPU, `make test-triton` runs the comparisons on the CPU, under Triton's interpreter.
"""

import gc
import math
import random
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

pytest.importorskip("trl")

from nightschool.compression.prune import prune
from nightschool.config.general import Lora
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.training import PreferSettings, SftSettings
from nightschool.core.errors import NightschoolError
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.preferences import Preference
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.device import choose_device
from nightschool.models.io import load_model, save_model
from nightschool.rollouts.preference_pairs import written_pair
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.distill.on_policy import OnPolicyTrainer, distill_on_policy
from nightschool.training.dpo import train_on_pairs
from nightschool.training.memory import USABLE
from nightschool.training.rl.grpo_loss import GrpoTrainer
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.train import train_rl
from nightschool.training.sft import fine_tune
from nightschool.training.trainer import loop
from nightschool.training.trainer.base import BaseTrainer
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.loop import train
from nightschool.training.trainer.lora import load_for_training
from nightschool.training.trainer.samples import TrainingSample
from nightschool.types.problem import Problem

pytestmark = pytest.mark.gpu

full_and_lora = pytest.mark.parametrize("lora", [None, Lora()], ids=["full", "lora"])

RL = {"method": "grpo", "select": "uniform", "updates": 1, "learning_rate": 1e-4, "max_tokens": 24}

PEAK_SHAPE, PEAK_TOKENS = "Qwen2.5-0.5B", 640


def first_step(learn, runtime):
    """The record of the first step of `learn(runtime)`, and its first gradient as a vector."""
    gradients = []

    def keep(optimiser, *_):
        if not gradients:
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            gradients.append(torch.cat([weight.grad.flatten() for weight in weights]))

    with register_optimizer_step_pre_hook(keep):
        history = learn(runtime)
    assert gradients[0].device.type == runtime.device
    return history[0], gradients[0].cpu().double()


@pytest.fixture
def matches_the_cpu(runtime, gpu_branches):
    """Checks a first step on the GPU, in several micro-batches, against the same on the CPU."""

    def check(learn, norm_survives_bf16=True):
        small = runtime.model_copy(update={"micro_batch_size": 4})
        exact, exact_gradient = first_step(learn, small.model_copy(update={"device": "cpu"}))
        with gpu_branches() as dtype:
            step, gradient = first_step(learn, small)
        if dtype == torch.float32:
            assert step["loss"] == pytest.approx(exact["loss"], rel=1e-4, abs=1e-6)
            assert (gradient - exact_gradient).norm() < 1e-4 * exact_gradient.norm()
        cosine = torch.cosine_similarity(gradient, exact_gradient, dim=0).item()
        print(f"CPU {exact}\nGPU {step}\nThe gradients' cosine is {cosine:.5f}")
        assert step["loss"] == pytest.approx(exact["loss"], rel=0.02, abs=2e-3)
        if norm_survives_bf16 or dtype == torch.float32:
            assert step["grad_norm"] == pytest.approx(exact["grad_norm"], rel=0.05)
        assert cosine > 0.99
        assert dtype == torch.float32 or not gradient.equal(exact_gradient)
        return step, exact

    return check


def load_teacher(checkpoint, runtime):
    device = choose_device(runtime)
    return load_model(checkpoint, device, loop.compute_dtype(device))


def random_examples(count, shortest, longest):
    rng = random.Random(0)
    rows = [rng.choices(range(256), k=rng.randint(shortest, longest)) for _ in range(count)]
    return [{"input_ids": row, "labels": [NO_LOSS] * 8 + row[8:]} for row in rows]


def fixed_rollouts(problems, chat):
    """Groups of 4 whose tokens each have their own advantage, and some of which take no loss."""
    rng = random.Random(0)

    def sample(problem):
        tokens = chat.target(rng.choice(problems).solution).tokens[: rng.randint(6, 18)]
        mask = tuple(place % 5 != 3 for place in range(len(tokens)))
        advantages = tuple(rng.gauss(0.5, 1) for _ in tokens)
        return TrainingSample(
            chat.prompt(problem.question * rng.randint(1, 2)), tokens, mask, advantages
        )

    groups = [[sample(problem) for _ in range(4)] for problem in problems[:4]]
    return SimpleNamespace(rows=lambda step: groups)


def rl_step(start, source, chat, changes, runtime):
    values = RL | {"steps": 1, "problems_per_step": 4, "rollouts": 4, "temperature": 1.3}
    settings = RlSettings.model_validate(values | changes)
    build = partial(
        GrpoTrainer, source=source, chat=chat, settings=settings, runtime=runtime, seed=0
    )
    return train(load_model(start), settings, runtime, 0, build)


@pytest.fixture
def pairs(problems, chat):
    both = zip(problems[:16], problems[16:], strict=False)
    return [written_pair(Preference(a.question, a.solution, b.solution), chat) for a, b in both]


@pytest.fixture
def rl(tiny, chat, problems, graders, runtime, tmp_path):
    def rl(checkpoints=None, dev=(), **changes):
        model, settings = load_model(tiny), RlSettings.model_validate(RL | changes)
        here = Workspace(tmp_path)
        pool = RlProblems(problems)
        result = train_rl(model, chat, pool, graders, here, settings, runtime, 0, checkpoints, dev)
        return model, result.history

    return rl


@full_and_lora
def test_sft_matches_the_cpu(lora, matches_the_cpu, tiny, chat, examples):
    uneven = [{k: v[: len(v) - n % 7] for k, v in e.items()} for n, e in enumerate(examples[:16])]
    settings = SftSettings(epochs=1.0, lora=lora)
    matches_the_cpu(lambda runtime: fine_tune(load_model(tiny), chat, uneven, settings, runtime, 0))


def test_qlora_matches_the_cpu(matches_the_cpu, tiny, chat, examples):
    pytest.importorskip("bitsandbytes")
    settings = SftSettings(epochs=1.0, lora=Lora(frozen_bits=4), optimizer="adamw_8bit")
    rows = examples[:6]
    matches_the_cpu(lambda runtime: fine_tune(load_model(tiny), chat, rows, settings, runtime, 0))


def test_sft_on_rows_too_long_to_pack_matches_the_cpu(matches_the_cpu, tiny, chat):
    rows, settings = random_examples(4, 520, 700), SftSettings(epochs=1.0)
    matches_the_cpu(lambda runtime: fine_tune(load_model(tiny), chat, rows, settings, runtime, 0))


def test_sft_of_a_real_shape_matches_the_cpu(real_shape, matches_the_cpu, chat):
    rows, settings = random_examples(6, 16, 48), SftSettings(epochs=1.0)
    matches_the_cpu(
        lambda runtime: fine_tune(load_model(real_shape), chat, rows, settings, runtime, 0)
    )


@full_and_lora
def test_dpo_matches_the_cpu(lora, matches_the_cpu, tiny, chat, pairs):
    settings, few = PreferSettings(label_weight=0.5, lora=lora), pairs[:5]
    matches_the_cpu(lambda runtime: train_on_pairs(tiny, chat, few, settings, runtime, 0)[1])


@pytest.mark.parametrize(
    "changes",
    [
        *({"method": method} for method in ("grpo", "dr_grpo", "dapo", "cispo", "tba")),
        {"entropy_bonus": 1.0},
        {"lora": Lora()},
        {"kl": 0.1},
        {"kl": 0.1, "lora": Lora()},
        {"method": "dapo", "updates": 2, "learning_rate": 1e-6},
        {"method": "gspo", "updates": 2, "learning_rate": 1e-6},  # It refuses a single update.
    ],
    ids=lambda changes: "-".join([changes.get("method", "grpo"), *changes]),
)
def test_rl_with_an_advantage_for_each_token_matches_the_cpu(
    changes, matches_the_cpu, tiny, chat, problems
):
    # GSPO clips within bf16's rounding, so its second update keeps other rollouts than in fp32.
    step, exact = matches_the_cpu(
        partial(rl_step, tiny, fixed_rollouts(problems, chat), chat, changes),
        norm_survives_bf16=changes.get("method") != "gspo",
    )
    assert step["entropy"] == pytest.approx(exact["entropy"], rel=0.02)
    assert step.get("kl", 0) == pytest.approx(0, abs=1e-6)


def test_what_an_advantage_sees_matches_the_cpu(gpu_branches, tiny, chat, problems, runtime):
    rows = fixed_rollouts(problems, chat).rows(0)[0]

    def scores(runtime):
        settings = RlSettings.model_validate(RL | {"method": "tba"})
        trainer = GrpoTrainer(load_model(tiny), None, chat, settings, runtime, 0)
        trainer.shard = lambda rows: [(rows, 1.0)]
        both = trainer.score(rows, False) + trainer.score(rows, True)
        return [value for each in both for value in each.logprobs + each.entropies]

    exact = scores(runtime.model_copy(update={"device": "cpu"}))
    with gpu_branches():
        assert scores(runtime) == pytest.approx(exact, rel=0.05, abs=0.2)


def test_rl_of_a_real_shape_matches_the_cpu(random_model, matches_the_cpu, chat, problems):
    start, source = random_model("SmolLM2-135M"), fixed_rollouts(problems, chat)
    matches_the_cpu(partial(rl_step, start, source, chat, {}))


def test_logit_distillation_matches_the_cpu(matches_the_cpu, tiny, tiny_teacher, chat, examples):
    def learn(runtime):
        settings = DistillSettings(epochs=1.0)
        trainer = partial(DistillationTrainer, load_teacher(tiny_teacher, runtime), settings)
        return fine_tune(load_model(tiny), chat, examples[:16], settings, runtime, 0, trainer)

    matches_the_cpu(learn)


def test_on_policy_distillation_matches_the_cpu_on_the_same_samples(
    matches_the_cpu, tiny, tiny_teacher, chat, problems, monkeypatch
):
    samples, sample = [], OnPolicyTrainer._sample

    def sample_once(*arguments):
        samples[:] = samples or sample(*arguments)
        return samples

    def learn(runtime):
        models = load_model(tiny), load_teacher(tiny_teacher, runtime)
        settings = DistillSettings(epochs=1.0, batch_size=6, max_tokens=24)
        return distill_on_policy(*models, chat, problems[:6], settings, runtime, 0)

    monkeypatch.setattr(OnPolicyTrainer, "_sample", sample_once)
    matches_the_cpu(learn)


@pytest.mark.parametrize(("lora", "rate"), [(None, 5e-4), (Lora(), 1e-3)], ids=["full", "lora"])
def test_sft_learns_and_what_it_saves_is_as_good(
    lora, rate, tiny, chat, examples, runtime, accuracy, cuda, tmp_path
):
    model, products = load_model(tiny), set()
    before = accuracy(model)
    watched = model.model.layers[0].mlp.up_proj
    with watched.register_forward_hook(lambda _, __, output: products.add(output.dtype)):
        fine_tune(model, chat, examples, SftSettings(learning_rate=rate, lora=lora), runtime, 0)
    assert (products, model.dtype) == ({torch.bfloat16}, torch.float32)
    after = accuracy(model.to(cuda))
    saved = save_model(model, chat, tmp_path / "saved", torch.bfloat16)
    print(f"{before:.1%} before, {after:.1%} after")
    assert after > before + 0.2
    assert accuracy(load_model(saved, cuda, torch.bfloat16)) == pytest.approx(after, abs=0.03)


@pytest.mark.parametrize(
    "changes", [{}, {"lora": Lora()}, {"pre_dpo": True}], ids=["full", "lora", "pre_dpo"]
)
def test_dpo_raises_the_odds_of_the_chosen(changes, tiny, chat, pairs, runtime):
    settings = PreferSettings(learning_rate=3e-4, epochs=4.0, **changes)
    _, history = train_on_pairs(tiny, chat, pairs, settings, runtime, 0)
    if not settings.pre_dpo:
        assert history[0]["loss"] == pytest.approx(math.log(2), abs=2e-3)
    assert history[-1]["margin"] > history[0]["margin"] + 0.05


@pytest.mark.parametrize(
    "changes",
    [{}, {"kl": 0.01, "method": "dapo", "updates": 2}, {"lora": Lora(), "learning_rate": 3e-4}],
    ids=["full", "dapo-kl", "lora"],
)
def test_rl_raises_held_out_accuracy(changes, rl, tiny, accuracy):
    model, _ = rl(steps=40, problems_per_step=16, rollouts=8, **changes)
    before, after = accuracy(load_model(tiny)), accuracy(model)
    print(f"{before:.1%} before, {after:.1%} after")
    assert after > before + 0.08


def test_logit_distillation_recovers_what_pruning_lost(
    tiny_teacher, chat, examples, runtime, accuracy, cuda
):
    teacher, student = load_teacher(tiny_teacher, runtime), load_model(tiny_teacher, cuda)
    prune(student, 0.6, [example["input_ids"] for example in examples[:16]])
    whole, pruned = accuracy(teacher), accuracy(student)
    settings = DistillSettings(learning_rate=1e-3, epochs=10.0, label_weight=0.0)
    trainer = partial(DistillationTrainer, teacher, settings)
    fine_tune(student, chat, examples, settings, runtime, 0, trainer)
    print(f"{whole:.1%} whole, {pruned:.1%} pruned, {accuracy(student):.1%} taught")
    assert pruned + 0.1 < whole < accuracy(student) + 0.05


def test_on_policy_a_student_learns_from_its_own_samples(
    tiny, tiny_teacher, chat, problems, runtime, accuracy, cuda
):
    teacher, student = load_teacher(tiny_teacher, runtime), load_model(tiny, cuda)
    settings = DistillSettings(learning_rate=5e-4, epochs=3.0, batch_size=32, max_tokens=24)
    before = accuracy(student)
    distill_on_policy(student, teacher, chat, problems, settings, runtime, 0)
    print(f"{before:.1%} before, {accuracy(student):.1%} after")
    assert accuracy(student) > before + 0.1


@full_and_lora
@pytest.mark.parametrize("method", ["sft", "dpo", "rl"])
def test_a_resumed_run_equals_an_uninterrupted_one(
    method, lora, rl, tiny, chat, problems, examples, pairs, runtime, tmp_path, capsys
):
    def learn():
        checkpoints = Checkpoints(tmp_path / "checkpoints", seconds=0)
        if method == "rl":
            return rl(checkpoints, problems[:32], steps=3, dev_every=3, kl=0.1, lora=lora)
        if method == "dpo":
            settings = PreferSettings(learning_rate=3e-4, epochs=3.0, lora=lora)
            return train_on_pairs(tiny, chat, pairs, settings, runtime, 0, checkpoints)
        model, settings = load_model(tiny), SftSettings(learning_rate=3e-4, epochs=1.0, lora=lora)
        rows = examples[:48]
        return model, fine_tune(model, chat, rows, settings, runtime, 0, checkpoints=checkpoints)

    # The first run leaves behind the checkpoint before its last step.
    (whole, history), (resumed, resumed_history) = learn(), learn()
    assert "Resuming after step 2 of 3" in capsys.readouterr().err
    assert resumed_history[-1] == pytest.approx(history[-1], rel=1e-3)
    # A GPU may add a gradient's terms in any order. One step moves a weight by about 1e-4.
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=5e-6)


@full_and_lora
def test_passes_are_sized_for_the_memory_there_is(
    lora, random_model, chat, runtime, memory_limit, capsys
):
    def learn(gibibytes):
        model, rows = load_model(random_model("SmolLM2-135M")), random_examples(32, 500, 512)
        with memory_limit(gibibytes):
            history = fine_tune(model, chat, rows, SftSettings(epochs=1.0, lora=lora), runtime, 0)
        return [step[name] for step in history for name in ("loss", "grad_norm")]

    assert learn(5) == pytest.approx(learn(20), rel=0.01)
    assert "Out of memory" not in capsys.readouterr().err
    with pytest.raises(NightschoolError, match=r"ran out of memory.*micro_batch_size"):
        learn(0.35 if lora else 0.8)


@pytest.mark.parametrize("checkpointing", [False, True], ids=["plain", "checkpointing"])
@pytest.mark.parametrize(
    "method", ["sft", "lora", "qlora", "8bit", "dpo", "rl", "logits", "on_policy"]
)
def test_the_peak_memory_of_a_real_shape_is_near_its_estimate(
    method, checkpointing, random_model, chat, runtime, monkeypatch
):
    if method in ("qlora", "8bit"):
        pytest.importorskip("bitsandbytes")
    start, estimates, shard = random_model(PEAK_SHAPE), [], BaseTrainer.shard
    runtime = runtime.model_copy(update={"gradient_checkpointing": checkpointing})

    def noting_estimates(trainer, rows):
        memory, parts = trainer.memory, shard(trainer, rows)
        teacher = 2 * memory.teacher.weights if memory.teacher else 0
        shapes = (trainer.padded_shape(part) for part, _ in parts)
        estimates.extend(teacher + memory.total(*s, checkpointing=checkpointing) for s in shapes)
        return parts

    monkeypatch.setattr(BaseTrainer, "shard", noting_estimates)
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    two_steps_of(method, start, chat, runtime)
    peak = torch.cuda.max_memory_allocated() - before
    print(f"A peak of {peak / 1e9:.2f} GB, and an estimate of {max(estimates) / 1e9:.2f} GB")
    assert USABLE * peak <= max(estimates) <= 1.5 * peak + 1e9


def two_steps_of(method, start, chat, runtime):
    texts = [letter * (PEAK_TOKENS - number) for number, letter in enumerate("abcd")]
    sizes = {"epochs": 2.0, "batch_size": len(texts)}
    if method == "dpo":
        pairs = [written_pair(Preference("?", text, text.upper()), chat) for text in texts]
        return train_on_pairs(start, chat, pairs, PreferSettings(**sizes), runtime, 0)
    if method == "rl":
        rollouts = [chat.target(text).tokens for text in texts]
        group = [TrainingSample((1,), r, (True,) * len(r), (1.0,) * len(r)) for r in rollouts]
        source = SimpleNamespace(rows=lambda step: [group])
        return rl_step(start, source, chat, {"steps": 2, "problems_per_step": 1}, runtime)
    if method == "on_policy":
        models = load_model(start), load_teacher(start, runtime)
        models[1].model.norm.weight.data *= 2  # An equal teacher would have nothing to teach.
        settings = DistillSettings(**sizes, max_tokens=16)
        problems = [Problem(text, "1") for text in texts]
        return distill_on_policy(*models, chat, problems, settings, runtime, 0)

    lora = {"lora": Lora(), "qlora": Lora(frozen_bits=4)}.get(method)
    optimizer = "adamw_8bit" if method == "8bit" else "adamw"
    settings, trainer = DistillSettings(**sizes, lora=lora, optimizer=optimizer), CompletionTrainer
    if method == "logits":
        trainer = partial(DistillationTrainer, load_teacher(start, runtime), settings)
    rows = random_examples(len(texts), PEAK_TOKENS - 8, PEAK_TOKENS)
    model = load_for_training(start, settings, runtime)
    return fine_tune(model, chat, rows, settings, runtime, 0, trainer)
