"""Keeping the weights that did best on dev."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file, save_file

from nightschool.core.console import tally
from nightschool.grading.registry import grade_all
from nightschool.models.chat_template import ChatFormat
from nightschool.training.distributed.fsdp import laid_out_like, whole
from nightschool.types.problem import Problem
from nightschool.types.sampling import Engine, Request, Sampling

_FILE = "best.safetensors"


def greedy_accuracy(
    engine: Engine, chat: ChatFormat, problems: Sequence[Problem], max_tokens: int
) -> float:
    """Graded leniently, but one that is cut off is wrong: a ruined policy's babble has numbers."""
    requests = [Request(chat.prompt(problem.question)) for problem in problems]
    greedy = Sampling(max_tokens, temperature=0.0)
    samples = dict(chat.with_tools(engine).generate(requests, greedy))
    tally["generated"] += len(samples)
    ordered = (samples[request] for request in requests)
    responses = (each.text if each.finish == "stop" else "" for each in ordered)
    return fmean(verdict.correct for verdict in grade_all(problems, responses, lenient=True))


class BestCheckpoint:
    """Of equal scores the later wins. The starting weights are on disk, and are not copied."""

    def __init__(self, policy: torch.nn.Module) -> None:
        self._policy = policy
        self._kept: dict[str, torch.Tensor] = {}
        self.scores: list[dict[str, float]] = []

    @property
    def step(self) -> int:
        return int(max(self.scores, key=lambda each: (each["accuracy"], each["step"]))["step"])

    def enter(self, step: int, accuracy: float) -> None:
        self.scores.append({"step": step, "accuracy": accuracy})
        if step and self.step == step:
            self._kept.clear()
            for name, parameter in self._policy.named_parameters():
                if parameter.requires_grad:
                    self._kept[name] = whole(parameter).to("cpu", copy=True)

    @torch.no_grad()
    def put_back(self) -> None:
        while self._kept:
            name, weights = self._kept.popitem()
            parameter = self._policy.get_parameter(name)
            parameter.copy_(laid_out_like(parameter, weights))

    def save(self, folder: Path) -> None:
        if self._kept:
            save_file(self._kept, folder / _FILE)

    def load(self, folder: Path, scores: list[dict[str, float]]) -> None:
        self.scores = scores
        if (folder / _FILE).exists():
            self._kept = load_file(folder / _FILE)
