"""Keeping the weights that did best on dev."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file, save_file

from nightschool.core.console import tally
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.episodes import Episode, run_episodes, to_grade, verdicts_on
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.training.distributed.fsdp import laid_out_like, whole
from nightschool.training.distributed.ranks import broadcast, is_main_process
from nightschool.types.env import ENVIRONMENT_FAILED
from nightschool.types.problem import Problem
from nightschool.types.sampling import Engine, Sampling

_FILE = "best.safetensors"


def greedy_accuracy(
    engine: Engine,
    chat: ChatFormat,
    graders: Graders,
    problems: Sequence[Problem],
    max_tokens: int,
    *,
    grades_cut_off: bool = False,
) -> float | None:
    """The accuracy of greedy decoding on the problems, graded leniently.

    A response that the grader could not decide is left out. If all are, there is no accuracy.

    A response that was cut off is wrong, since a collapsed policy's endless output may hold the
    right number by chance. With `grades_cut_off` it is graded, as the evaluate stage does.
    """
    episodes, greedy = [Episode(problem) for problem in problems], Sampling(max_tokens, 0.0)
    trajectories = run_episodes(engine, TokenRenderer(chat), episodes, greedy, graders)
    tally["generated"] += len(trajectories)
    answers = [
        (each.problem, to_grade(each, "" if each.is_void and not grades_cut_off else None))
        for each in trajectories
    ]
    verdicts = verdicts_on(answers, graders, lenient=True)
    # Otherwise weights that crash the environment wherever they would lose would score best.
    decided = [
        v.correct for v in verdicts if not v.failed or v.reason.startswith(ENVIRONMENT_FAILED)
    ]
    return fmean(decided) if decided else None


class BestCheckpoint:
    """Keeps a copy of the weights with the highest dev score. A tie goes to the later step.

    Only the main process holds the copy. The starting weights are on disk, and are not copied.
    """

    def __init__(self, policy: torch.nn.Module, key: str = "accuracy") -> None:
        self._policy, self._key = policy, key
        self._kept: dict[str, torch.Tensor] = {}
        self.scores: list[dict[str, float]] = []

    @property
    def step(self) -> int:
        return int(max(self.scores, key=lambda each: (each[self._key], each["step"]))["step"])

    def enter(self, step: int, score: float) -> None:
        """Record a step's dev score, and copy the weights if it is the best so far."""
        self.scores.append({"step": step, self._key: score})
        if step and self.step == step:
            self._kept.clear()
            for name, parameter in self._policy.named_parameters():
                if parameter.requires_grad:
                    weights = whole(parameter)
                    if is_main_process():
                        self._kept[name] = weights.to("cpu", copy=True)

    @torch.no_grad()
    def put_back(self) -> None:
        """Load the kept weights, if there are any, into the policy."""
        for name in broadcast(list(self._kept)):
            weights = broadcast(self._kept.pop(name, torch.empty(0)))
            parameter = self._policy.get_parameter(name)
            parameter.copy_(laid_out_like(parameter, weights))

    def save(self, folder: Path) -> None:
        if self._kept:
            save_file(self._kept, folder / _FILE)

    def load(self, folder: Path, scores: list[dict[str, float]]) -> None:
        self.scores = scores
        if is_main_process() and (folder / _FILE).exists():
            self._kept = load_file(folder / _FILE)
