"""Evaluating a model on held-out problems. All models get the same decoding and lenient grading."""

from collections.abc import Sequence
from typing import Any

from nightschool.config.sampling import Decoding
from nightschool.core.errors import TransientError
from nightschool.evaluation.scores import Answer
from nightschool.grading.graders import Graders
from nightschool.grading.sandbox.worker import NO_WORKER
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import Policy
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
    groups = graded(policy.sample(problems, decoding, seed), graders, lenient=True)
    return [as_answer(trajectory, split, graders) for (trajectory,) in groups]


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
