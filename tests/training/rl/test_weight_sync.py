"""The drift check, against a sampler that keeps its own weights as vLLM does, and needs no vLLM."""

import math
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

from nightschool.config.runtime import VllmSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.core.errors import NightschoolError
from nightschool.engines.torch.engine import TorchEngine
from nightschool.engines.vllm.engine import Completion, VllmEngine
from nightschool.models.io import load_model
from nightschool.training.rl import train as rl
from nightschool.training.rl.drift import drift
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.weight_sync import SyncedEngine
from nightschool.types.sampling import Request, Sampling

RL = RlSettings(
    method="grpo",
    updates=1,
    learning_rate=2e-3,
    steps=4,
    problems_per_step=4,
    rollouts=4,
    temperature=1.3,
    max_tokens=24,
)


class SecondModel:
    """A backend that samples and scores with transformers' `generate`."""

    window = 2048

    def __init__(self, checkpoint):
        self.model = load_model(checkpoint)

    def complete(self, orders):
        for request, fields in orders:
            torch.manual_seed(fields["seed"])
            output = self.model.generate(
                torch.tensor([request.prompt]),
                do_sample=bool(fields["temperature"]),
                top_k=0,
                temperature=fields["temperature"] or 1.0,
                max_new_tokens=fields["max_tokens"],
                output_scores=True,
                return_dict_in_generate=True,
            )
            tokens = output.sequences[0, len(request.prompt) :]
            scores = self.model.compute_transition_scores(
                output.sequences, output.scores, normalize_logits=True
            )
            yield Completion(request, tuple(tokens.tolist()), tuple(scores[0].tolist()))


@pytest.fixture
def train_rl(tiny_teacher, chat, problems, runtime, monkeypatch, graders, no_rewards):
    def train_rl(*, sending):
        model, backend = load_model(tiny_teacher), SecondModel(tiny_teacher)

        def send_weights():
            if sending:
                backend.model.load_state_dict(model.state_dict())

        sampler = VllmEngine(backend, chat, backend.window)
        engine = SyncedEngine(model, sampler, send_weights, VllmSettings().max_drift)
        monkeypatch.setattr(rl, "rollout_engine", lambda *_: nullcontext(engine))
        return rl.train_rl(
            model, chat, RlProblems(problems), graders, no_rewards, RL, runtime, 0, dev=problems[:4]
        ).history

    return train_rl


def test_fresh_weights_pass(train_rl):
    assert len(train_rl(sending=True)) == RL.steps


def test_stale_weights_stop_the_run(train_rl):
    with pytest.raises(NightschoolError, match=r"drifted.*runtime\.vllm\.max_drift.*stale"):
        train_rl(sending=False)


@pytest.mark.parametrize("temperature", [0.7, 1.0, 1.5])
def test_the_drift_is_the_mean_distance_over_tokens(temperature, tiny, chat):
    backend = SecondModel(tiny)
    requests = [Request(chat.prompt("1 + 2 + 3"), index) for index in range(2)]
    sampler = VllmEngine(backend, chat, backend.window)
    right, other = sampler.complete(requests, Sampling(4, temperature), logprobs=True)
    assert drift(backend.model, [right, other], temperature) < 1e-4

    shifts = (0.5, -0.2, 0, math.nan)
    off = replace(other, logprobs=tuple(map(sum, zip(other.logprobs, shifts, strict=True))))
    assert drift(backend.model, [right, off], temperature) == pytest.approx(0.7 / 7, abs=1e-4)


def test_a_sampler_that_gives_no_numbers_stops_the_run(tiny, chat):
    class Broken(SecondModel):
        def complete(self, orders):
            return (Completion(request, (1,), (math.nan,)) for request, _ in orders)

    engine = SyncedEngine(load_model(tiny), VllmEngine(Broken(tiny), chat, 64), lambda: None, 0.1)
    with pytest.raises(NightschoolError, match="differ by nan"):
        next(engine.generate([Request((1, 2))], Sampling(4, 1.0)))


def test_prompts_beyond_the_context_leave_nothing_to_check(tiny, chat):
    backend, requests = SecondModel(tiny), [Request((1,) * 2048)]
    engine = SyncedEngine(backend.model, VllmEngine(backend, chat, 2048), lambda: None, 0.1)
    expected = TorchEngine(backend.model, chat, 1).generate(requests, Sampling(4, 1.0))
    assert list(engine.generate(requests, Sampling(4, 1.0))) == list(expected)
