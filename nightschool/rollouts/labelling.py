"""Labelling problems with a teacher: it answers each several times, and the answers vote."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nightschool.config.answer_format import PLAIN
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
from nightschool.grading.extract.forms import forms_of
from nightschool.grading.graders import Graders
from nightschool.grading.voting import ballots
from nightschool.models.checkpoint import named_checkpoint
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import ModelReference, open_policy
from nightschool.rollouts.streaming import Rollouts
from nightschool.types.message import as_turns
from nightschool.types.problem import LABELLED_BY, TEACHER, Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.trajectory import Trajectory

SEED = 0
"""Labels are data, and so do not change with the seed of training."""

TRIAL = 32
"""A teacher that gives no label to this many inputs is not asked the rest."""

_DECLINING = re.compile(
    r"(?i)(?:unfortunately,? )?(?:(?:I(?:'m| am) (?:\w+ )?)?(?:sorry|afraid)[,.!]? (?:but|I)"
    r"|I(?:'m| am) (?:sorry|unable|not able|not sure)|I apologi[sz]e|as an AI"
    r"|I (?:cannot|can't|(?:do not|don't) (?:know|have)))\b"
)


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
            trial = batch[:TRIAL]
            groups = policy.sample(
                trial, settings, SEED, samples=settings.samples, examples=examples
            )
            # Lenient grading would take a one-word apology for an answer.
            groups = graded(groups, graders, lenient=False)
            vote = partial(voted, settings=settings, graders=graders)
            outcomes |= {group[0].problem: vote(group) for group in groups}
            if all(isinstance(outcomes[problem], str) for problem in trial):
                raise _no_label(settings, groups, outcomes[trial[0]])
            rollouts = Rollouts(
                policy=policy,
                graders=graders,
                decoding=settings,
                seed=SEED,
                lenient=False,
                summarize=vote,
                examples=examples,
            )
            rest = batch[TRIAL:]
            labels = (label for _, label in rollouts.run(rest, settings.samples))
            outcomes.update(zip(rest, labels, strict=True))
    return [outcomes[problem] for problem in problems]


def voted(group: Sequence[Trajectory], settings: Labelling, graders: Graders) -> Problem | str:
    """The problem with the answer that enough of its samples give, or else why there is none.

    A sample that is cut off, refused or without an answer counts against the agreement.
    """
    problem = group[0].problem
    votes = ballots(problem, [_answer(each, graders) for each in group], graders)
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
    agreeing = (each.text.strip() for each, vote in zip(group, votes, strict=True) if vote == label)
    reply = min(agreeing, key=len)
    if problem.is_demonstration:
        return replace(labelled, answer=reply)
    is_its_own_target = graders[problem.grader].bare_response(labelled)
    return labelled if is_its_own_target else replace(labelled, solution=reply)


def _answer(sample: Trajectory, graders: Graders) -> str | None:
    """The answer that a sample votes for.

    Where the whole reply is the answer and any text could be one, a reply that declines has none.
    """
    problem, answer = sample.problem, sample.verdict.extracted
    reply = split_reasoning(sample.text)[1].strip()
    is_unmarked = PLAIN in forms_of(problem) or answer == reply
    is_open = not (problem.is_demonstration or graders[problem.grader].needs_labels)
    declines = is_unmarked and is_open and _DECLINING.match(reply.replace("\u2019", "'"))
    return answer if sample.finish == "stop" and not declines else None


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
