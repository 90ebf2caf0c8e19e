"""Evaluating a model on held-out problems. All models get the same decoding and lenient grading."""

from collections.abc import Sequence
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.errors import TransientError
from nightschool.core.workspace import Workspace
from nightschool.evaluation.scores import Answer
from nightschool.grading.graders import Graders
from nightschool.grading.sandbox.worker import NO_WORKER
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.held_out_loss import held_out_losses
from nightschool.rollouts.policy import GgufFile, Policy
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory


def evaluate_policy(
    policy: Policy[Any],
    graders: Graders,
    problems: Sequence[Problem],
    split: str,
    decoding: Decoding,
    seed: int,
) -> list[Answer]:
    """The graded answers to those of the problems that are not demonstrations."""
    if not (asked := [problem for problem in problems if not problem.is_demonstration]):
        return []
    groups = graded(policy.sample(asked, decoding, seed), graders, lenient=True)
    return [as_answer(trajectory, split, graders) for (trajectory,) in groups]


def score_demonstrations(
    workspace: Workspace,
    model: Checkpoint | GgufFile,
    prompt: PromptSettings,
    runtime: RuntimeSettings,
    problems: Sequence[Problem],
    split: str,
) -> list[Answer]:
    """The losses on those of the problems that are demonstrations.

    Call it before the model is sampled, so that no engine holds the device's memory.
    """
    shown = [problem for problem in problems if problem.is_demonstration]
    losses = held_out_losses(workspace, model, prompt, runtime, shown)
    return [
        _about(problem, split)
        | {"loss": nats, "tokens": tokens, "bytes": size, "prompt_too_long": too_long}
        for problem, (nats, tokens, size, too_long) in zip(shown, losses, strict=True)
    ]


def as_answer(trajectory: Trajectory, split: str, graders: Graders) -> Answer:
    problem, verdict = trajectory.problem, trajectory.verdict
    if verdict.reason == NO_WORKER:  # The machine's fault, which must not be held against a model.
        raise TransientError(f"The answers could not be graded, because {NO_WORKER}. Run again.")
    return _about(problem, split) | {
        "response": trajectory.text,
        "extracted": verdict.extracted,
        "reason": verdict.reason,
        "correct": verdict.correct,
        "grader_failed": verdict.failed,
        "formatted": graders.grade(problem, trajectory.text).extracted is not None,
        "truncated": trajectory.finish == "length",
        "tokens": trajectory.length,
        "calls": trajectory.calls,
        "score": min(max(verdict.score, 0.0), 1.0),
        "prompt_too_long": trajectory.prompt_too_long,
    }


def _about(problem: Problem, split: str) -> dict[str, Any]:
    return {
        "id": problem.id,
        "split": split,
        "source": problem.source,
        "tags": problem.tags,
        "question": problem.question,
        "answer": problem.answer,
        "grader": problem.grader,
        "model_labelled": problem.model_labelled,
    }
