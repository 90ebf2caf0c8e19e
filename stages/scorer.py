"""Train a scorer to tell right responses from wrong, and measure it on held-out problems."""

from collections.abc import Sequence

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.scorer import ScorerSettings
from nightschool.core.console import say
from nightschool.core.hashing import unit_interval
from nightschool.core.records import write_manifest
from nightschool.core.spool import Spool
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.labelled_responses import read_labelled
from nightschool.data.tables import sample_by_hash, stream_problems
from nightschool.evaluation.scorer import measure_scorer
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import named_checkpoint, stage_checkpoint
from nightschool.models.device import choose_device, free_training_memory
from nightschool.models.io import empty_model, stored_dtype
from nightschool.models.scorer import as_classifier, save_scorer
from nightschool.models.scorer_format import ScorerDescription, ScorerFormat
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.search.labelled_samples import LabelledSamples
from nightschool.rollouts.search.verifier import Verifier
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import is_main_process
from nightschool.training.scorer.rows import ScorerRows
from nightschool.training.scorer.train import train_scorer
from nightschool.training.trainer.checkpoints import checkpoints_for
from nightschool.training.trainer.loop import History
from nightschool.types.problem import Problem, normalise
from nightschool.types.steps import LabelledGroup

HELD_OUT = 0.1
"""The share of the prompts in the user's own labels that the scorer is measured on."""

Groups = Sequence[LabelledGroup]


def run(
    workspace: Workspace,
    scorer: ScorerSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> None:
    start = stage_checkpoint(workspace, "prefer")
    start = named_checkpoint(workspace, scorer.model) if scorer.model else start
    description = ScorerDescription(system=prompt.system, **dict(scorer))
    if description.is_classifier:  # Refuse a model that cannot be one before sampling.
        as_classifier(empty_model(start), pad_token=0)
    if scorer.labels:
        groups, held_out = _given(workspace, scorer)
    else:
        groups, held_out = _sampled(workspace, scorer, prompt, seed, runtime)

    form = ScorerFormat(ChatFormat.load(start, prompt.system), description)
    data = ScorerRows.of(groups, form, scorer, workspace.scratch())
    checkpoints = checkpoints_for(workspace, "scorer", runtime, start.content, data.rows)

    def learn() -> tuple[History, str]:
        model, history = train_scorer(start, form, data, scorer, runtime, seed, checkpoints)
        if is_main_process():
            save_scorer(model, form, workspace.model("scorer"), stored_dtype(start))
        return history, choose_device(runtime).type

    history, device = on_ranks(learn, workspace, runtime)
    free_training_memory()

    saved = stage_checkpoint(workspace, "scorer")
    figures = measure_scorer(Verifier(saved, runtime), held_out)
    if figures and figures["auroc"] is not None:
        say(f"On {figures['responses']:,} held-out responses its AUROC is {figures['auroc']:.2f}.")
    write_manifest(
        workspace.output("scorer"),
        data.counts | {"steps": len(history)},
        kind=scorer.kind,
        content=saved.content,
        bytes=saved.size(),
        held_out=figures,
        device=device,
        history=history,
    )


def _given(workspace: Workspace, scorer: ScorerSettings) -> tuple[Groups, Groups]:
    """The user's labels, divided by their question, so that none is on both sides."""
    parts: dict[bool, list[LabelledGroup]] = {False: [], True: []}
    for group in read_labelled(workspace.root, scorer):
        question = normalise(group.messages[-1].content)
        parts[unit_interval("scorer", question) < HELD_OUT].append(group)
    return (parts[False], parts[True]) if parts[False] else (parts[True], [])


def _sampled(
    workspace: Workspace,
    scorer: ScorerSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> tuple[Groups, Groups]:
    """Graded samples of the training problems, and of the dev problems."""

    def problems(split: str, most: int | None) -> Sequence[Problem]:
        labelled = (each for each in stream_problems(workspace.split(split)) if each.labelled)
        return sample_by_hash(Spool(workspace.scratch(), labelled), most, "scorer")

    with (
        open_graders(workspace, runtime) as graders,
        open_policy(workspace, "prefer", prompt, runtime) as policy,
    ):
        samples = LabelledSamples(policy, graders, scorer, seed)
        label = samples.by_steps if scorer.kind == "process" else samples.whole
        train = Spool(workspace.scratch(), label(problems("train", scorer.problems)))
        return train, Spool(
            workspace.scratch(), samples.whole(problems("dev", scorer.dev_problems))
        )
