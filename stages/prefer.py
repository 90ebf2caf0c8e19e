"""DPO: make the better of two responses likelier, on the user's pairs or on graded samples."""

from collections.abc import Iterator
from operator import attrgetter

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import PreferSettings
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.spool import Mapped, Spool
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import routed_problems
from nightschool.data.ingest.preferences import read_preferences
from nightschool.data.tables import write_rows
from nightschool.data.training_set import TrainingSet
from nightschool.models.checkpoint import Checkpoint, pass_on, stage_checkpoint
from nightschool.models.device import choose_device
from nightschool.models.io import save_model, stored_dtype
from nightschool.models.warm_start import Start
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.preference_pairs import (
    PAIRS,
    Pair,
    fitting_pairs,
    graded_pairs,
    written_pair,
)
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import is_main_process
from nightschool.training.dpo import train_on_pairs
from nightschool.training.trainer.checkpoints import checkpoints_for
from nightschool.training.trainer.loop import History


def run(
    workspace: Workspace,
    prefer: PreferSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    sft = stage_checkpoint(workspace, "sft")
    chat = load_chat(workspace.root, sft, prompt)

    if prefer.pairs:
        rows = read_preferences(workspace.root, prefer.pairs)
        found = Spool(workspace.scratch(), (written_pair(row, chat) for row in rows))
    else:
        sampled = _sampled_pairs(
            TrainingSet.of(workspace, start), sft, prefer, prompt, seed, runtime
        )
        found = Spool(workspace.scratch(), sampled)
    if start and not found:  # A champion may well solve all of so few problems.
        warning = "No problem has both a right sample and a worse one, so nothing is trained."
        say(f"warning: {warning}")
        pass_on(workspace, "prefer", sft)
        counts = {"pairs": 0, "too_long": 0, "steps": 0}
        write_manifest(workspace.output("prefer"), counts, history=[], warnings=[warning])
        return
    pairs = fitting_pairs(found, prefer.max_length, workspace.scratch())

    tokens = Mapped(attrgetter("tokens"), pairs)
    checkpoints = checkpoints_for(workspace, "prefer", runtime, sft.content, tokens)

    def learn() -> tuple[History, str]:
        model, history = train_on_pairs(sft, chat, pairs, prefer, runtime, seed, checkpoints)
        if is_main_process():
            save_model(model, chat, workspace.model("prefer"), stored_dtype(sft))
        return history, choose_device(runtime).type

    history, device = on_ranks(learn, workspace, runtime)
    folder = workspace.output("prefer")
    write_rows(folder / "pairs.parquet", (pair.row for pair in pairs), PAIRS)
    counts = {"pairs": len(pairs), "too_long": len(found) - len(pairs), "steps": len(history)}
    write_manifest(folder, counts, device=device, history=history)


def _sampled_pairs(
    chosen: TrainingSet,
    sft: Checkpoint,
    prefer: PreferSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> Iterator[Pair]:
    workspace = chosen.workspace
    routed = routed_problems(workspace, prefer.routes, "prefer.routes")
    labelled = Spool(workspace.scratch(), (each for each, _ in routed if each.labelled))
    with (
        open_graders(workspace, runtime) as graders,
        open_policy(workspace, sft, prompt, runtime) as policy,
    ):
        rollouts = Rollouts(
            policy=policy,
            graders=graders,
            decoding=prefer,
            seed=seed,
            lenient=False,
            summarize=lambda group: list(graded_pairs(group, prefer.longer)),
            section="prefer",
            judge_apart=True,
        )
        for _, pairs in rollouts.run(chosen.among(labelled, prefer.batch_size), prefer.samples):
            yield from pairs
