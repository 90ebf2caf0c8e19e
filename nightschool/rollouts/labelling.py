"""Labelling problems with a teacher: it answers each several times, and the answers vote."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.labelling import Labelling
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.text import excerpt
from nightschool.core.workspace import Workspace
from nightschool.grading.base import changed_since_ingest
from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots
from nightschool.models.checkpoint import named_checkpoint
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import ModelReference, open_policy
from nightschool.types.message import as_turns
from nightschool.types.problem import LABELLED_BY, TEACHER, Problem
from nightschool.types.trajectory import Trajectory

SEED = 0
"""Labels are data, and so do not change with the seed of training."""

TRIAL = 32
"""A teacher that gives no label to this many inputs is not asked the rest."""


def teacher_labels(
    workspace: Workspace, runtime: RuntimeSettings, graders: Graders, problems: Sequence[Problem]
) -> list[Problem | str]:
    """Each problem with the label of the teacher that it names, or else why it has none."""
    batches = defaultdict(list)
    for problem in problems:
        guidance = graders[problem.grader].describe_answer(problem)
        batches[digest(problem.extra[TEACHER]), guidance].append(problem)

    outcomes: dict[Problem, Problem | str] = {}
    for (_, guidance), batch in batches.items():
        teacher = batch[0].extra[TEACHER]
        settings = Labelling.model_validate(teacher["settings"])
        prompt = PromptSettings(system="\n\n".join(filter(None, [settings.system, guidance])))
        model = _model(workspace, settings, teacher.get("hash"))
        examples = as_turns((shot.question, shot.response) for shot in settings.few_shot)
        say(
            f"{_name(settings)} labels {len(batch):,} inputs, from {settings.samples} answers each."
        )
        with open_policy(workspace, model, prompt, runtime) as policy:
            for part in filter(None, (batch[:TRIAL], batch[TRIAL:])):
                groups = policy.sample(
                    part, settings, SEED, samples=settings.samples, examples=examples
                )
                # Lenient grading would take a one-word apology for an answer.
                groups = graded(groups, graders, lenient=False)
                outcomes |= {group[0].problem: voted(group, settings, graders) for group in groups}
                if all(isinstance(outcomes.get(problem, ""), str) for problem in batch):
                    raise _no_label(settings, groups, outcomes[part[0]])
    return [outcomes[problem] for problem in problems]


def voted(group: Sequence[Trajectory], settings: Labelling, graders: Graders) -> Problem | str:
    """The problem with the answer that enough of its samples give, or else why there is none.

    A sample that is cut off, refused or without an answer counts against the agreement.
    """
    problem = group[0].problem
    answers = [each.verdict.extracted if each.finish == "stop" else None for each in group]
    votes = ballots(problem, answers, graders)
    ranked = Counter(filter(None, votes)).most_common(2)
    if not ranked:
        return f"none of {len(group)} samples has an answer"
    label, count = ranked[0]
    if count / len(group) < settings.agreement:
        return f"only {count} of {len(group)} samples agree"
    if len(ranked) > 1 and ranked[1][1] == count:
        return f"two answers tie, with {count} of {len(group)} samples each"

    extra = {key: value for key, value in problem.extra.items() if key != TEACHER}
    labelled = replace(problem, answer=label, extra=extra | {LABELLED_BY: _name(settings)})
    if labelled.is_demonstration or graders[problem.grader].bare_response(labelled):
        return labelled
    agreeing = (each.text.strip() for each, vote in zip(group, votes, strict=True) if vote == label)
    return replace(labelled, solution=min(agreeing, key=len))


def _name(settings: Labelling) -> str:
    return settings.model.model if isinstance(settings.model, ServedModel) else settings.model


def _model(workspace: Workspace, settings: Labelling, content: str | None) -> ModelReference:
    """The teacher. `content` is the hash that a local one had when its problems were read."""
    if isinstance(settings.model, ServedModel):
        return settings.model
    checkpoint = named_checkpoint(workspace, settings.model)
    if content and content != checkpoint.content:
        raise changed_since_ingest(f"The teacher {settings.model}")
    return checkpoint


def _no_label(
    settings: Labelling, groups: Sequence[Sequence[Trajectory]], why: object
) -> InputError:
    first = groups[0][0]
    return InputError(
        f"{_name(settings)} labelled none of the first {len(groups)} inputs of "
        f"{first.problem.source}. For `{excerpt(first.problem.question)}` {why}, and one reply is "
        f"`{excerpt(first.text)}`. Under the source's teacher, explain the task in system or "
        "few_shot, raise max_tokens, or lower agreement. For free text, set samples to 1."
    )
