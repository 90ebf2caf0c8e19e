"""Asking a model held-out problems. Every model gets the same decoding and the lenient grader."""

from collections.abc import Sequence
from typing import Any

from nightschool.config.sampling import Decoding
from nightschool.core.errors import TransientError
from nightschool.evaluation.scores import Answer
from nightschool.grading.registry import grade
from nightschool.grading.sandbox.worker import NO_WORKER
from nightschool.rollouts.policy import BasePolicy, GradedSample
from nightschool.types.problem import Problem


def examine(
    solver: BasePolicy[Any], problems: Sequence[Problem], split: str, decoding: Decoding, seed: int
) -> list[Answer]:
    groups = solver.attempt(problems, decoding, seed, lenient=True)
    return [as_answer(attempt, split) for (attempt,) in groups]


def as_answer(attempt: GradedSample, split: str) -> Answer:
    problem, sample, verdict = attempt.problem, attempt.sample, attempt.verdict
    if verdict.reason == NO_WORKER:  # The machine's fault, which must not be held against a model.
        raise TransientError(f"The answers could not be graded, because {NO_WORKER}. Run again.")
    return {
        "id": problem.id,
        "split": split,
        "source": problem.source,
        "tags": problem.tags,
        "question": problem.question,
        "answer": problem.answer,
        "response": sample.text,
        "extracted": verdict.extracted,
        "reason": verdict.reason,
        "correct": verdict.correct,
        "grader_failed": verdict.failed,
        "formatted": grade(problem, sample.text).extracted is not None,
        "truncated": sample.finish == "length",
        "tokens": sample.length,
        "calls": sample.calls,
    }
