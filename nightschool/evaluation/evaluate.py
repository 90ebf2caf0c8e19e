"""Evaluating a model on held-out problems. All models get the same decoding and lenient grading."""

from collections.abc import Iterable, Iterator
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
from nightschool.rollouts.held_out_loss import held_out_losses
from nightschool.rollouts.policy import GgufFile, Policy
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.message import images_of
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory


def answering(
    policy: Policy[Any],
    graders: Graders,
    decoding: Decoding,
    seed: int,
    cache: VerdictCache | None = None,
) -> Rollouts[dict[str, Any]]:
    """Rollouts of one sample a problem, which give its columns in the table of answers."""
    return Rollouts(
        policy=policy,
        graders=graders,
        decoding=decoding,
        seed=seed,
        lenient=True,
        summarize=lambda group: as_answer(group[0], graders),
        cache=cache,
        section="evaluate",
    )


def evaluate_policy(
    rollouts: Rollouts[dict[str, Any]], problems: Iterable[Problem], split: str
) -> Iterator[Answer]:
    """The graded answers to those of the problems that are not demonstrations, as they come."""
    for problem, answer in rollouts.run(each for each in problems if not each.is_demonstration):
        yield _about(problem, split) | answer


def without_response(answer: Answer) -> Answer:
    """The answer with all that its scores need, small enough to keep for every problem."""
    return {name: value for name, value in answer.items() if name not in ("response", "episode")}


def score_demonstrations(
    workspace: Workspace,
    model: Checkpoint | GgufFile,
    prompt: PromptSettings,
    runtime: RuntimeSettings,
    problems: Iterable[Problem],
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


def as_answer(trajectory: Trajectory, graders: Graders) -> dict[str, Any]:
    """The columns of the table of answers that come from the model and the grader."""
    problem, verdict = trajectory.problem, trajectory.verdict
    if verdict.reason == NO_WORKER:  # The machine's fault, which must not be held against a model.
        raise TransientError(f"The answers could not be graded, because {NO_WORKER}. Run again.")
    log, is_its_own = trajectory.log, problem.is_scored_by_rewards
    strict = verdict if is_its_own else graders.grade(problem, trajectory.text)
    return {
        "response": trajectory.shown,
        "extracted": verdict.extracted,
        "reason": verdict.reason,
        "correct": verdict.correct,
        "grader_failed": verdict.failed,
        "formatted": strict.extracted is not None,
        "truncated": trajectory.finish == "length",
        "tokens": trajectory.length,
        "calls": trajectory.calls,
        "score": verdict.score if is_its_own else min(max(verdict.score, 0.0), 1.0),
        "prompt_too_long": trajectory.prompt_too_long,
        "turns": len(log.turns) if log else None,
        "episode": log.as_json() if log else None,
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
        "images": images_of(problem.messages) or None,
    }
