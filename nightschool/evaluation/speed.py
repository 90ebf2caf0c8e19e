"""A short measure of one model's decoding speed, in tokens a second for one request at a time.

It serves the models that are not timed against the base model, as the final one is in timing.py.
"""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from nightschool.config.stages.sampling import EvaluateSettings
from nightschool.evaluation.scores import Answer, answer_measure
from nightschool.evaluation.stored_answers import with_text
from nightschool.rollouts.policy import Policy
from nightschool.types.message import Message
from nightschool.types.sampling import Engine, Request, Sampling

MOST_TOKENS = 64


def speed(
    policy: Policy[Request], answers: Sequence[Answer], settings: EvaluateSettings, seed: int
) -> dict[str, Any] | None:
    """Tokens a second, measured once for each model, engine and machine so that reruns agree."""
    if not settings.speed_trials:
        return None
    longest = max(answers, key=lambda answer: (answer_measure(answer).is_share, answer["tokens"]))
    request = policy.renderer.request([Message("user", with_text([longest])[0]["question"])])
    limit = min(MOST_TOKENS, settings.max_tokens)
    sampling = Sampling(limit, settings.temperature, settings.top_p, seed)

    def conditions() -> dict[str, str]:
        # On a cluster one worker serves the request, and `sampled_with` names its machine.
        return {"machine": policy.machine()} | policy.sampled_with()

    rate = policy.engine.measured(
        lambda: ("speed", conditions(), limit, settings.speed_trials),
        lambda engine: tokens_per_second(engine, request, sampling, settings.speed_trials),
    )
    return None if rate is None else {"tokens_per_second": round(rate, 1), **conditions()}


def tokens_per_second(
    engine: Engine, request: Request, sampling: Sampling, trials: int
) -> float | None:
    """The decoding rate after the first token, or None for an answer too short to time.

    The time for a one-token answer, which covers set-up and prefill, is subtracted. Other programs
    can only slow a trial down, so the fastest trial of each length is used.
    """

    def timed(limit: int) -> tuple[float, int]:
        started = perf_counter()
        ((_, sample),) = engine.generate([request], replace(sampling, max_tokens=limit))
        return perf_counter() - started, sample.length

    opening, _ = min(timed(1) for _ in range(trials + 1))  # The first also warms the engine.
    whole, tokens = min(timed(sampling.max_tokens) for _ in range(trials))
    return (tokens - 1) / (whole - opening) if tokens > 1 and whole > opening else None
