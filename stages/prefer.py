"""DPO: make the better of two responses likelier, on the user's pairs or on graded samples."""

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import PreferSettings
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import routed_problems
from nightschool.data.ingest.preferences import read_preferences
from nightschool.data.tables import write_rows
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.models.device import choose_device
from nightschool.models.io import save_model, stored_dtype
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.preference_pairs import PAIRS, fitting_pairs, graded_pairs, written_pair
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
) -> None:
    start = stage_checkpoint(workspace, "sft")
    chat = load_chat(workspace.root, start, prompt)

    if prefer.pairs:
        found = [written_pair(row, chat) for row in read_preferences(workspace.root, prefer.pairs)]
    else:
        routed = routed_problems(workspace, prefer.routes, "prefer.routes")
        problems = [problem for problem in routed if problem.labelled]
        with open_policy(workspace, start, prompt, runtime) as policy:
            groups = policy.sample(problems, prefer, seed, samples=prefer.samples)
        with open_graders(workspace, runtime) as graders:
            groups = graded(groups, graders, lenient=False)
        found = [pair for group in groups for pair in graded_pairs(group, prefer.longer)]
    pairs = fitting_pairs(found, prefer.max_length)

    checkpoints = checkpoints_for(
        workspace, "prefer", runtime, start.content, [pair.tokens for pair in pairs]
    )

    def learn() -> tuple[History, str]:
        model, history = train_on_pairs(start, chat, pairs, prefer, runtime, seed, checkpoints)
        if is_main_process():
            save_model(model, chat, workspace.model("prefer"), stored_dtype(start))
        return history, choose_device(runtime).type

    history, device = on_ranks(learn, workspace, runtime)
    folder = workspace.output("prefer")
    write_rows(folder / "pairs.parquet", (pair.row for pair in pairs), PAIRS)
    counts = {"pairs": len(pairs), "too_long": len(found) - len(pairs), "steps": len(history)}
    write_manifest(folder, counts, device=device, history=history)
